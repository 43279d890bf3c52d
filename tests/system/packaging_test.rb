# frozen_string_literal: true

require "yaml"
require_relative "support/agent"

class PackagingTest < AgentSystemTest
  NOBODY = %w[setpriv --reuid=65534 --regid=65534 --clear-groups].freeze

  def test_the_deb_works_outside_the_checkout
    %w[cpack dpkg dpkg-shlibdeps man systemd-analyze].each { needs_program(_1) }
    execute!("cpack", "--config", "#{File.dirname(RBPF)}/CPackConfig.cmake", "-B", scratch)
    deb = Dir[scratch("rbpf_*.deb")].first
    assert_match(/libcurl4.*libbpf1/, execute!("dpkg-deb", "--field", deb, "Depends").out)
    FileUtils.mkdir_p(scratch("root/var/lib/dpkg"))
    execute!("dpkg", "--root", scratch("root"), "--log=/dev/null", "--force-depends", "--force-script-chrootless", "--install", deb)
    assert_includes File.read(scratch("root/var/lib/dpkg/info/rbpf.conffiles")), "/etc/rbpf/agent.toml"
    program = scratch("root/usr/bin/rbpf")

    start_agent("--config", "root/etc/rbpf/agent.toml", program: [program])
    start_ruby
    await_sample("a profile") { _1.include?("Object#steady") }
    assert_match(/Object#spin/, execute!(program, "report", "store").out)
    assert_unit_is_sound program
    assert_manual_and_completion program
  end

  def test_the_settings_in_the_comments_are_real
    text = File.read("#{ROOT}/packaging/agent.toml").scan(/^# ([\w-]+ = .*)/).join("\n")
    File.write(scratch("all.toml"), text)
    # The credentials are the last thing that is checked before any server is tried.
    assert_refused rbpf("agent", "--config", "all.toml", "--cgroup", cgroup.path, "--dir", "store",
                        "--pyroscope", "http://127.0.0.1:1", "--pyroscope-basic-auth-file", "absent"), 1, /cannot read 'absent'/
  end

  def test_the_daemonset_has_the_least_privileges_that_work
    _, config, daemon_set = YAML.load_stream(File.read("#{ROOT}/packaging/daemonset.yaml"))
    File.write(scratch("agent.toml"), config.dig("data", "agent.toml"))
    granted = daemon_set.dig("spec", "template", "spec", "containers", 0, "securityContext", "capabilities", "add")
    needs File.read("/proc/sys/kernel/perf_event_paranoid").to_i <= 2, "this kernel also wants CAP_SYS_ADMIN"
    with = ->(names) { ["setpriv", "--no-new-privs", "--bounding-set=-all,#{names.map { "+#{_1.downcase}" }.join(",")}", RBPF] }
    start_ruby("def busy = 600.times { 100_000.times {}; sleep 0.02 }; busy", ruby: [*NOBODY, SYSTEM_RUBY, "--disable-gems"])

    start_agent("--config", "agent.toml", program: with[granted])
    assert_equal "shop", await_sample("a profile") { _1.include?("Object#busy") }.labels["service_name"]
    %w[BPF PERFMON].each { assert_refused execute(*with[granted - [_1]], "agent", "--cgroup", cgroup.path, "--dir", _1), 1, /lacks CAP_#{_1}/ }
    (granted - %w[BPF PERFMON]).each do |name|
      agent = start_agent(program: with[granted - [name]], dir: name)
      eventually("a complaint without #{name}") { agent.log.include?("CAP_#{name}") }
    end
  end

  private

  def assert_unit_is_sound(program)
    File.write(scratch("rbpf-agent.service"), File.read(scratch("root/lib/systemd/system/rbpf-agent.service")).sub("/usr/bin/rbpf", program))
    result = execute!({ "MANPATH" => scratch("root/usr/share/man") }, "systemd-analyze", "verify", scratch("rbpf-agent.service"))
    refute_match(/rbpf/, result.out + result.err)
    execute!("systemd-analyze", "security", "--offline=true", "--threshold=35", scratch("rbpf-agent.service"))
  end

  def assert_manual_and_completion(program)
    page = execute!({ "MANWIDTH" => "120", "LC_ALL" => "C.UTF-8" }, "man", "--warnings", "-l", "root/usr/share/man/man1/rbpf.1.gz")
    assert_empty page.err
    assert_match(/^rbpf record$.*^rbpf agent$.*--window DURATION\n +The time that each file covers/m, page.out)
    complete = lambda do |*words|
      script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rbpf "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
      execute!("bash", "-c", script, "root/usr/share/bash-completion/completions/rbpf", program, *words).out.split
    end
    assert_equal %w[record report], complete.call("re")
    assert_equal %w[--max-age --max-depth --max-label-values --max-size], complete.call("agent", "--max").sort
    assert_includes complete.call("record", "-p", ""), Process.pid.to_s
  end
end
