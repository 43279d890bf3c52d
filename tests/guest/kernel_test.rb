# frozen_string_literal: true

require "etc"
require_relative "../system/support/harness"
# A static build has no agent.
require_relative "agent_test" if `#{Paths::RBPF} --help`.include?("  agent ")

# What depends on the kernel and the architecture. scripts/test-kernels runs this inside each guest.
class KernelTest < SystemTest
  WORKLOAD = "#{__dir__}/workload.rb"
  # Emulation makes loading RubyGems take seconds.
  RUBY = [SYSTEM_RUBY, "--disable-gems"].freeze
  TURNS = 10
  PARANOID = "/proc/sys/kernel/perf_event_paranoid"
  # Linux 5.10 counts BPF maps as locked memory, whose limit takes a capability to lift.
  CHARGES_LOCKED_MEMORY = Etc.uname[:release].start_with?("5.10.")
  CAPABILITIES = ["bpf", "perfmon", "sys_ptrace", "dac_read_search", *("sys_resource" if CHARGES_LOCKED_MEMORY)].freeze

  def setup
    # These tests change the kernel's settings.
    assert Etc.uname[:release].start_with?("#{ENV.fetch("RBPF_GUEST_KERNEL")}."), "not in the guest"
    File.write(PARANOID, "3")
  end

  def test_a_command_with_threads_and_forks
    result = rbpf!("record", "-r", 499, "-o", "out.pb.gz", "--stats", "stats.json", "--", *RUBY, WORKLOAD, TURNS)
    profile = Profile.new(scratch("out.pb.gz"))
    totals = %w[Work#in_main Work#in_thread Work.in_child].map { |method| profile.total { _1.include?(method) } }
    charged = result.out.split.map { Float(_1) }.each_slice(3).to_a.transpose.map(&:sum)
    # On a quiet host the two answers agree. On a busy one the guest's clocks run on while the emulator waits for a
    # core, and its timers miss the longer waits, so the samples fall between the two.
    percentages(totals).zip(percentages([1, 2, 3]), percentages(charged)) do |share, *answers|
      assert_in_delta share.clamp(*answers.minmax), share, 3
    end
    assert_equal TURNS, labels(profile, "Work.in_child", "pid").size
    assert_equal Array.new(TURNS) { "turn #{_1}" }, labels(profile, "Work#in_thread", "thread").sort
    assert_whole_stack profile
    assert_operator profile.unresolved_percent, :<, 1
    assert_equal 0, JSON.parse(File.read(scratch("stats.json"))).fetch("lost_samples")
  end

  def test_wall_time_and_labels
    rbpf!("record", "-m", "wall", "--tag", "tenant=thread:tenant", "-o", "out.pb.gz", "--", *RUBY, "#{WORKLOADS}/contexts.rb")
    assert_includes Profile.new(scratch("out.pb.gz")).samples.map { _1.labels.values_at("endpoint", "tenant", "state") },
                    ["ApplesController#index", "apple", "running"]

    pid = start(*RUBY, "-e", "2.times { Thread.new { loop {} } }; Thread.pass; puts; $stdout.flush; sleep", out: scratch("log"))
    eventually("the threads") { File.size?(scratch("log")) }
    rbpf!("record", "-m", "wall", "-p", pid, "-d", 2, "-o", "out.pb.gz")
    profile = Profile.new(scratch("out.pb.gz"))
    assert_in_delta 33, profile.share { _1.labels["state"] == "blocked" && _1.include?("Kernel#sleep") }, 8
    assert_operator profile.share { _1.labels["state"] == "gvl" }, :>, 15
  end

  # It has only Debian's own libraries, since an arm64 guest has no compiler.
  def test_native_and_kernel_frames
    pid = start(*RUBY, "-rzlib", "-e", <<~RUBY, out: scratch("ready"))
      def pack = [1].each { Zlib.deflate("abc" * 3000) }
      def fill = File.binread("/dev/zero", 1 << 18)
      def tell = 100.times { Process.clock_gettime(Process::CLOCK_MONOTONIC) }
      def signal = 10.times { Process.kill(:URG, $$) }
      trap(:URG) {}
      puts; $stdout.flush
      loop { pack; fill; tell; signal }
    RUBY
    eventually("the workload") { File.size?(scratch("ready")) }
    rbpf!("record", "--native", "-p", pid, "-r", 299, "-d", 3, "--timeline", "-o", "out.pb.gz")
    # Under emulation, sampling may begin before the tables are made.
    samples = Profile.new(scratch("out.pb.gz")).samples.sort_by { _1.labels["timestamp_ns"] }.drop_while { _1.include?("(unknown native code)") }
    stacks = samples.map { |sample| sample.frames.reverse.map { "#{_1.name}@#{_1.kind}" }.join(";") }
    refute_empty stacks.grep(/Object#pack@[^;]*;Array#each@[^;]*;rb_ary_each@[^;]*;block in .*;Zlib.deflate@.*;deflate@[^;]*libz/)
    refute_empty stacks.grep(/Object#fill@.*libc.*;vfs_read@\[kernel\]/)
    in_vdso, stacks = stacks.partition { _1.include?("@[vdso]") }
    refute_empty in_vdso.grep(vdso_has_unwind_data? ? /Process.clock_gettime@[^(]*@\[vdso\]/ : /Object#tell@.*Process.clock_gettime@/)
    assert_operator stacks.grep(/unknown native code/).size, :<, 0.02 * stacks.size, stacks.grep(/unknown native code/).tally
  end

  def vdso_has_unwind_data?
    first, last = File.read("/proc/self/maps")[/^(\S+).*\[vdso\]/, 1].split("-").map(&:hex)
    File.binread("/proc/self/mem", last - first, first).include?(".eh_frame")
  end

  def events(mode, program)
    program = "def work = #{program}; sleep 2; fork { work; sleep 1 }; work; Process.wait"
    rbpf!("record", "-m", mode, "-o", "out.pb.gz", "--", *RUBY, "-e", program)
    Profile.new(scratch("out.pb.gz")).select { _1.include?("Object#work") }
  end

  def test_exceptions_and_system_calls
    raises = events("exceptions", "50.times { Integer('x') rescue nil }")
    assert_equal 100, raises.select { _1.labels["exception"] == "ArgumentError" }.sum(&:count)
    calls = events("syscalls", "50.times { Process.ppid }")
    assert_equal 100, calls.select { _1.labels["syscall"] == "getppid" }.sum(&:count)
  end

  def test_allocations
    unless Etc.uname[:machine] == "x86_64"
      return assert_refused rbpf("record", "-m", "alloc", "--", "true"), 1, /watchpoints of x86-64/
    end

    assert_in_epsilon 2_000_000, events("alloc", "1_000_000.times { Object.new }").sum(&:amount), 0.3
  end

  def test_attaching_to_a_running_process
    pid = start_workload
    assert_match(/Ruby #{Regexp.escape(RUBY_VERSION)}/i, rbpf!("doctor", "-p", pid).out)
    rbpf!("record", "-p", pid, "-d", 2, "-o", "out.pb.gz")
    assert_operator Profile.new(scratch("out.pb.gz")).share { _1.include?("Work#spin") }, :>, 75
  end

  def test_a_snapshot_of_a_running_thread
    pid = start(*RUBY, "-e", "def hog = (nil while true); Thread.new { sleep }.join(0.1); puts; $stdout.flush; hog", out: scratch("log"))
    threads = eventually("the hog to run") do
      next unless File.size?(scratch("log"))

      JSON.parse(rbpf!("snapshot", "--json", "-p", pid).out)["processes"][0]["threads"].then { _1 if _1[0]["state"] == "running" }
    end
    assert_equal [["Object#hog", true, false], ["Kernel#sleep", false, false]],
                 threads.map { [_1["frames"][0]["name"], _1["holds_gvl"], _1["approximate"]] }
    # Ruby 3.3 has a native thread of its own too.
    assert_equal threads.map { _1["tid"].to_s }, threads.map { _1["tid"].to_s } & Dir.children("/proc/#{pid}/task")
    assert_equal pid, threads[0]["tid"]
  end

  def test_debians_perf_event_paranoid_needs_sys_admin
    record = [RBPF, "record", "-p", start_workload, "-d", 1, "-o", "out.pb.gz"]
    assert_refused execute(*with_only(CAPABILITIES), *record), 1, /perf event.*CAP_SYS_ADMIN.*perf_event_paranoid/

    File.write(PARANOID, "2")
    execute!(*with_only(CAPABILITIES), *record)
    assert_includes Profile.new(scratch("out.pb.gz")).names, "Work#spin"
  end

  def test_a_limit_on_locked_memory
    File.write(PARANOID, "2")
    doctor = [*with_only(CAPABILITIES - ["sys_resource"]), RBPF, "doctor"]
    execute!(*doctor, rlimit_memlock: [64 << 10, 64 << 20])
    result = execute(*doctor, rlimit_memlock: 64 << 10)
    assert_equal CHARGES_LOCKED_MEMORY ? 1 : 0, result.status
    assert_equal CHARGES_LOCKED_MEMORY, result.out.include?("ulimit -l")
  end

  def test_a_kernel_without_btf
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "sh", RBPF]
    assert_refused execute(*hidden, "record", "-o", "out.pb.gz", "--", *RUBY, "-e", ""), 1, /CONFIG_DEBUG_INFO_BTF/
    doctor = execute(*hidden, "doctor")
    assert_equal 1, doctor.status
    assert_match(/CONFIG_DEBUG_INFO_BTF/, doctor.out)
  end

  private

  def start_workload
    start(*RUBY, WORKLOAD, 1000, out: scratch("log")).tap { eventually("the workload") { File.size?(scratch("log")) } }
  end

  # Runs a command as an ordinary user who has these capabilities.
  def with_only(capabilities)
    File.chmod(0o777, scratch)
    list = capabilities.map { "+#{_1}" }.join(",")
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=#{list}", "--ambient-caps=#{list}"]
  end

  def percentages(amounts) = amounts.map { 100.0 * _1 / amounts.sum }

  def labels(profile, method, key) = profile.select { _1.include?(method) }.map { _1.labels.fetch(key) }.uniq

  def line_of(text) = File.readlines(WORKLOAD).index { _1.include?(text) } + 1

  def assert_whole_stack(profile)
    stack = profile.select { _1.include?("Work#in_main") && _1.names.first == "block in Work#spin" }.max_by(&:count).frames
    assert_equal ["block in Work#spin", "Range#each", "Work#spin", "Work#in_main", "block in <main>",
                  "Integer#times", "<main>"], stack.map(&:name)
    assert_equal ["The hot line", "The hot line", "def in_main", "Work.new.in_main", ".times do |turn|"].map { line_of(_1) },
                 stack.select { _1.file == WORKLOAD }.map(&:line)
  end
end
