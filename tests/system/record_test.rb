# frozen_string_literal: true

require "etc"
require "pty"
require_relative "support/recording"

# The command line of `record` and `doctor`.
class RecordTest < RecordingTest
  def ruby(text) = [SYSTEM_RUBY, *code(text)]

  def test_defaults
    pid = start_spinner
    result = rbpf!("record", "-p", pid, "-d", "700ms")
    files = Dir.children(scratch)
    assert_match(/\Arbpf-#{pid}-\d{8}-\d{6}\.pb\.gz\z/, files.join)
    profile = Profile.new(scratch(files[0]))
    assert_spinner profile
    assert_in_epsilon 1e9 / 99, profile.period, 0.01
    assert_in_delta 0.8e9, profile.duration_ns, 0.11e9
    assert_in_delta Time.now.to_f, profile.start_ns / 1e9, 10
    assert_equal ["cpu", RUBY_VERSION], profile.facts.values_at("mode", "ruby_version")
    assert_equal [{ "pid" => pid, "tid" => pid, "thread" => "ruby" }], profile.samples.map(&:labels).uniq
    assert_includes result.out, "Object#spin"
    assert_includes result.err, "rbpf report #{files[0]}"
  end

  def test_standard_output_holds_only_the_data
    pid = start_spinner
    assert_match(/\A(<main>;.+ \d+\n)+\z/, rbpf!("record", "-p", pid, "-r", 999, "-d", 0.2, "-o", "-", "-f", "collapsed").out)
    assert_equal ["", ""], rbpf!("record", "-q", "-p", pid, "-r", 999, "-d", 0.3, "-o", "a.txt").to_a.first(2)
    assert_equal "hello\n", rbpf!("record", "-r", 999, "--", *ruby("spin 0.1; puts :hello")).out
  end

  def test_timeline
    profile = record("--timeline", "--", *ruby("spin 0.1")).profile
    times = profile.samples.map { _1.labels.fetch("timestamp_ns") }
    assert_operator times.uniq.size, :>, 450
    assert(times.all? { (_1 - profile.start_ns).between?(0, profile.duration_ns) })
  end

  %i[INT TERM HUP].each do |signal|
    define_method("test_#{signal}_ends_with_a_complete_file") do
      pid = start_spinner
      recorder = start_recorder(pid)
      let_work pid, 0.1
      finish recorder, signal
      assert_spinner recorded.profile
      assert_equal %w[out.json out.log out.pb.gz], Dir.children(scratch).sort
    end
  end

  def test_the_targets_exit_ends_it
    pid = start_spinner
    recorder = start_recorder(pid)
    let_work pid, 0.2
    Process.kill(:KILL, pid)
    finish recorder, nil
    assert_spinner recorded.profile
  end

  def test_several_pids_and_a_threads_id
    first = start_spinner
    second = start_ready(*ruby("Thread.new { #{SPINNER} }.join"))
    thread = (Dir.children("/proc/#{second}/task") - [second.to_s]).first
    profile = record("-p", "#{first},#{thread}", "-d", 0.4).profile
    assert_equal [first, second].sort, profile.samples.map { _1.labels["pid"] }.uniq.sort
  end

  def test_a_command_is_profiled_from_its_start_to_its_exit
    recording = record("--", SYSTEM_RUBY, "-e", "$kept = Array.new(300_000) { 'x' * 100 }")
    assert_empty ["(process start)", "(process exit)"] - recording.profile.names
    assert(recording.profile.samples.flat_map(&:frames).any? { _1.file.end_with?("/rubygems.rb") })
    assert_operator recording.profile.unresolved_percent, :<, 1
  end

  def test_a_commands_status_is_passed_on
    assert_equal 7, rbpf("record", "--", *ruby("exit 7")).status
    assert_equal 128 + 9, rbpf("record", "--", *ruby("Process.kill(:KILL, $$)")).status
    assert_refused rbpf("record", "--", "no-such-program"), 127, /no-such-program/
    assert_refused rbpf("record", "--", script("plain", "")), 126, /Permission denied/
    assert_refused rbpf("record", "-q", "-o", "/dev/full", "-f", "pprof", "--", *ruby("spin 0.01")), 1, /No space/
  end

  def test_a_command_gets_its_own_arguments_signal_mask_and_limits
    show = ["sh", "-c", 'echo "$@"; grep -E "Sig(Blk|Ign)" /proc/self/status; ulimit -n; ls /proc/self/fd', "sh", "-p", "--", "a b", ""]
    assert_equal execute!(*show).out, rbpf!("record", "--", *show).out
  end

  def test_a_duration_that_ends_first_writes_the_profile_and_waits
    waiter = ruby("spin 0.01 until File.exist?('out.pb.gz'); exit 3")
    assert_equal 3, rbpf(*record_options, "-d", 0.2, "--", *waiter).status
    assert_includes recorded.profile.names, "Object#spin"
  end

  def test_a_signal_reaches_the_command
    recorder = start_ready(RBPF, *record_options, "--", *ruby("trap(:TERM) { exit 5 }; #{SPINNER}"), err: File::NULL)
    Process.kill(:TERM, recorder)
    assert_equal 5, Process.wait2(recorder).last.exitstatus
    refute_empty recorded.profile.samples
  end

  def test_a_terminal_shows_progress_and_ctrl_c_stops
    PTY.spawn(RBPF, *record_options.map(&:to_s), "-p", start_spinner.to_s) do |screen, keyboard, recorder|
      text = +""
      text << screen.readpartial(4096) until text.scan(/Recording: \d+ s, [1-9]\d* samples/).size >= 2
      keyboard.write("\C-c")
      text << screen.readpartial(4096) until text.include?("wrote")
      finish recorder, nil
      assert_includes text, "\r\e[K"
    end
    assert_spinner recorded.profile
  end

  # The user is root here, so that no sudoers file is needed; the next test changes user.
  def test_under_sudo_a_command_has_the_environment_from_before_it
    needs_program "sudo"
    env = { "GEM_HOME" => "/my/gems", "PATH" => "/my/bin:#{ENV.fetch("PATH")}", "HOME" => "/my/home" }
    show = ruby('puts ENV.values_at("GEM_HOME", "PATH", "HOME", "EXTRA", "SUDO_UID").inspect')
    assert_equal [*env.values, "1", nil].inspect, execute!(env, "sudo", "EXTRA=1", RBPF, "record", "--", *show).out.chomp
  end

  def test_under_sudo_a_command_and_the_files_are_the_users
    user = Etc.getpwnam("nobody")
    recording = record("--", "sh", "-c", "id -u; id -ru; id -G; echo $USER", env: { "SUDO_UID" => user.uid.to_s, "SUDO_GID" => user.gid.to_s })
    assert_equal [user.uid, user.uid, user.gid, "nobody"].map(&:to_s), recording.out.split
    %w[out.pb.gz out.json].each { |name| assert_equal [user.uid, user.gid], File.stat(scratch(name)).then { [_1.uid, _1.gid] } }
  end

  def test_an_unwritable_output_fails_before_anything_runs
    %w[-o --stats].each do |option|
      assert_refused rbpf("record", option, "missing/out.pb.gz", "--", "touch", "ran"), 1, %r{missing/out.pb.gz.*No such file}
    end
    assert_empty Dir.children(scratch)
  end

  def test_a_link_that_another_user_planted_is_replaced
    File.symlink("/dev/full", scratch("out.pb.gz"))
    File.lchown(65_534, 65_534, scratch("out.pb.gz"))
    assert_spinner record("-p", start_spinner, "-d", 0.1).profile
  end

  def test_wrong_usage
    pid = start_spinner
    {
      [] => /nothing to record/, ["-p", pid, "--", "true"] => /both/, %w[-p abc] => /'abc' is not a process id/,
      %w[-p 0] => /'0' is not a process id/, ["-p", ""] => /not a process id/, ["-p", pid, "--bogus"] => /--bogus/,
      **%w[0 -5 abc nan 1e9].to_h { [["-p", pid, "--rate=#{_1}"], /'#{_1}' is not a usable rate/] },
      **%w[0 -1 5x].to_h { [["-p", pid, "--duration=#{_1}"], /'#{_1}' is not a usable duration/] },
      ["-p", pid, "--names", "x"] => /style/, ["-p", pid, "-m", "x"] => /mode/, ["-p", pid, "--max-depth", 1] => /depth/,
      ["-p", pid, "-f", "x"] => /format/, [pid] => /write -p #{pid}/, %w[ruby -e 1] => /'-e'.*put -- before the command/
    }.each { |arguments, cause| assert_refused rbpf("record", *arguments), 2, cause }
    assert_refused rbpf("recrod"), 2, /no command 'recrod'; start with one of record, top/
    assert_refused rbpf("top", pid), 2, /write -p #{pid}/
    assert_equal rbpf!("record", "--help").out, rbpf!("help", "record").out
    assert_empty Dir.children(scratch)
  end

  def test_a_wrong_process
    assert_refused rbpf("record", "-p", 2**22 + 1), 1, /no process 4194305/
    assert_refused rbpf("record", "-p", start("sleep", "30")), 1, /\(sleep\) is not Ruby/
    zombie = start("true")
    eventually("a zombie") { File.read("/proc/#{zombie}/status").include?("zombie") }
    assert_refused rbpf("record", "-p", zombie), 1, /already exited/
    assert_includes rbpf!("record", "-o", "a.pb.gz", "--", "true").err, "no Ruby was seen"
  end

  def as_nobody(*capabilities)
    FileUtils.chmod(0o777, scratch)
    FileUtils.cp(RBPF, scratch("rbpf"))
    list = ["-all", *capabilities.map { "+#{_1}" }].join(",")
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=#{list}", "--ambient-caps=#{list}", scratch("rbpf")]
  end

  def test_without_privilege_the_capabilities_are_named
    pid = start_spinner
    assert_refused execute(*as_nobody, "record", "-p", pid), 1, /lacks CAP_BPF and CAP_PERFMON; .*sudo.*CAP_SYS_PTRACE/
    assert_refused execute(*as_nobody("bpf", "perfmon"), "record", "-p", pid), 1, /CAP_SYS_PTRACE/
    result = execute(*as_nobody, "doctor")
    assert_equal 1, result.status
    assert_match(/^FAIL +privileges +rbpf lacks CAP_BPF/, result.out)
  end

  def test_the_documented_capabilities_are_enough
    restricted = File.read("/proc/sys/kernel/perf_event_paranoid").to_i > 2
    execute!(*as_nobody("bpf", "perfmon", "sys_ptrace", "dac_read_search", *("sys_admin" if restricted)),
             *record_options, "-p", start_spinner, "-d", 0.2)
    assert_spinner recorded.profile
  end

  def test_no_btf
    hidden = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "sh", RBPF]
    assert_refused execute(*hidden, "record", "-p", start_spinner), 1, /no BTF.*CONFIG_DEBUG_INFO_BTF/
    assert_match(/^FAIL +BTF/, execute(*hidden, "doctor").out)
  end

  def test_an_idle_process_is_explained
    pid = start_ready(*ruby("puts; $stdout.flush; sleep 30"))
    assert_includes rbpf!("record", "-p", pid, "-d", 0.3, "-m", "gvl").err, "threads hardly waited for the GVL"
    recording = record("-p", pid, "-d", 0.3, rate: 99)
    assert_operator recording.stats["samples"], :<=, 1
    assert_match(/the process was idle.*; record while it is under load/, recording.err)
  end

  def test_doctor
    assert_match(/\A(ok .*\n){5}\z/, rbpf!("doctor").out)
    assert_match(/^ok +process +Ruby #{RUBY_VERSION} .* frames named/, rbpf!("doctor", "-p", start_spinner).out)
    result = rbpf("doctor", "-p", start("sleep", "30"))
    assert_equal 1, result.status
    assert_match(/^FAIL +process .*is not Ruby.*; find/, result.out)
  end

  def test_version_and_installation
    assert_match(/\Arbpf \d+\.\d+\.\d+\n\z/, rbpf!("--version").out)
    execute!({ "DESTDIR" => scratch("root") }, "cmake", "--install", File.dirname(RBPF))
    execute!(Dir[scratch("root/**/bin/rbpf")].fetch(0), *record_options, "-p", start_spinner, "-d", 0.2)
    assert_spinner recorded.profile
  end
end
