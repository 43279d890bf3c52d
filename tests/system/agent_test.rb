# frozen_string_literal: true

require "socket"
require_relative "support/agent"

class AgentTest < AgentSystemTest
  CONTAINER = "0123456789abcdef" * 4
  POD = "11111111_2222_3333_4444_555555555555"

  def test_rubies_are_found_at_the_start_and_within_a_second_later
    start_ruby("$0 = 'title ' * 50; fork { #{STEADY} }; puts; $stdout.flush; sleep", service: "early", out: scratch("ready"))
    start_ruby(service: "outside", within: nil)
    eventually("the fork") { File.size?(scratch("ready")) }
    agent = start_agent
    assert_equal 2, agent.metric("rbpf_processes")
    start_ruby("puts; $stdout.flush; sleep", within: cgroup.child("below"), out: scratch("idle"))
    eventually("an idle Ruby to boot") { File.size?(scratch("idle")) }
    eventually("it to be found", seconds: 1) { agent.metric("rbpf_processes") == 3 }

    labels = await_sample("the worker") { _1.include?("Object#steady") }.labels
    assert_equal ["early", "worker", RUBY_VERSION, Socket.gethostname], labels.values_at("service_name", "role", "ruby_version", "host")
    refute_includes stored_samples.map { _1.labels["service_name"] }, "outside"
  end

  def test_a_ruby_under_another_name_or_moved_in_and_out
    FileUtils.cp(SYSTEM_RUBY, scratch("server"))
    agent = start_agent
    start_ruby(service: "renamed", ruby: [scratch("server"), *RUBY.drop(1)])
    elsewhere = Cgroup.create
    mover = start_ruby(service: "moved", within: elsewhere)
    await_sample("the renamed one") { _1.labels["service_name"] == "renamed" && _1.include?("Object#steady") }
    cgroup.take(mover)
    await_sample("the moved one") { _1.labels["service_name"] == "moved" }
    elsewhere.take(mover)
    eventually("it to be let go") { agent.metric("rbpf_processes") == 1 }
  ensure
    elsewhere&.remove
  end

  def test_native_frames_in_each_window
    start_agent("--native")
    start_ruby("require 'zlib'; 3000.times { Zlib.deflate('abc' * 100_000); sleep 0.002 }")
    in_zlib = ->(sample) { sample.include?("deflate") && sample.include?("Zlib.deflate") && !sample.include?("(unknown native code)") }
    eventually("two windows") { windows.count { _1.samples.any?(&in_zlib) } >= 2 }
  end

  def test_wall_windows_of_a_thread_that_never_runs_add_up
    start_ruby("def stuck = sleep; puts; $stdout.flush; stuck", out: scratch("ready"))
    eventually("the thread") { File.size?(scratch("ready")) }
    agent = start_agent("-m", "cpu,wall")
    await_windows 12
    agent.stop
    walls = windows.select { _1.facts["mode"] == "wall" }.drop(1)
    assert_in_epsilon walls.sum(&:duration_ns),
                      walls.sum { |window| window.total { _1.include?("Object#stuck") && _1.labels["service_name"] == "shop" } }, 0.05
  end

  def test_a_cgroup_that_is_made_anew
    unit = cgroup.child("shop.service")
    start_agent(scope: unit)
    unit.remove
    start_ruby(service: nil, within: cgroup.child("shop.service"))
    assert_equal "shop", await_sample("the new service") { _1.include?("Object#steady") }.labels["service_name"]
  end

  def test_identity_and_selectors
    pod = cgroup.child("kubepods-burstable-pod#{POD}.slice").child("cri-containerd-#{CONTAINER}.scope")
    FileUtils.mkdir_p([scratch("log/containers"), release = scratch("blog/releases/20270102")])
    File.symlink("absent", scratch("log/containers/web-7d9f_sales_puma-#{CONTAINER}.log"))
    program = ["unshare", "--mount", "sh", "-c", 'mount --bind log /var/log && exec "$@"', "sh", RBPF]
    start_agent("--service-rule", "command:sidekiq=jobs", "--exclude-service", "pup.*t", "--label", "env=test", program: program)
    secret = { "DATABASE_URL" => "hunter2" }
    start_ruby("#{STEADY} # hunter2", service: nil, within: pod, env: secret, ruby: ["unshare", "--pid", "--fork", *RUBY])
    start_ruby("sleep 0.1; Dir.chdir('#{release}'); #{STEADY}", service: nil)
    start_ruby("sleep 0.1; ENV['OTEL_SERVICE_NAME'] = 'dotenv'; #{STEADY}", service: "puppet")
    start_ruby("#{STEADY} # sidekiq")
    start_ruby(service: "puppet")

    names = -> { stored_samples.map { _1.labels["service_name"] }.uniq }
    eventually("four services") { (%w[puma blog dotenv jobs] - names.call).empty? }
    refute_includes names.call, "puppet"
    assert_equal({ "service_name" => "puma", "container" => "puma", "container_id" => CONTAINER, "pod" => "web-7d9f",
                   "pod_uid" => POD.tr("_", "-"), "namespace" => "sales", "role" => "master", "env" => "test",
                   "host" => Socket.gethostname, "ruby_version" => RUBY_VERSION },
                 await_sample("the pod") { _1.labels["pod"] }.labels.except("pid", "tid", "thread"))
    assert_empty windows.flat_map(&:strings).grep(/hunter2|sidekiq/)
    report = rbpf!("report", "store", "--since", "15m", "--where", "service_name=blog", "--by", "service_name").out
    assert_match(/100\.0% .* blog$/, report)
  end

  def test_an_unsupported_ruby_is_named_once_and_the_others_go_on
    libruby = `ldd #{SYSTEM_RUBY}`[%r{libruby\S* => (/\S+)}, 1]
    File.binwrite(scratch("libruby.so"), File.binread(libruby).gsub("#{RUBY_VERSION}\0", "4.7.0\0"))
    agent = start_agent
    3.times { start_ruby("sleep", ruby: ["env", "LD_PRELOAD=#{scratch("libruby.so")}", *RUBY]) }
    start_ruby
    eventually("three refusals") { agent.metric("rbpf_unsupported_processes_total") == 3 }
    await_sample("the other") { _1.include?("Object#steady") }
    assert_equal 1, agent.log.scan("Ruby 4.7.0 is not supported").size
  end

  def test_other_programs_do_not_wake_it
    agent = start_agent(window: "1m")
    before = agent.metric("rbpf_wakeups_total")
    execute!(*cgroup.prefix, "sh", "-c", "for i in $(seq 1000); do /bin/true; done")
    assert_operator agent.metric("rbpf_wakeups_total") - before, :<, 30
    assert_equal 0, agent.metric("rbpf_found_processes_total")
  end

  def test_windows_add_up_to_one_recording
    agent = start_agent("-r", 499, "--stats", "stats.json", window: "100ms")
    scrape = Thread.new { agent.get("/debug/pprof/profile?seconds=1") }
    script = "def first = spin(0.9); def second = spin(0.3); first; second"
    rbpf!("record", "-r", 499, "-o", "whole.pb.gz", "--", *cgroup.prefix, *RUBY, "-e", script)
    scrape.join
    assert_predicate agent.stop, :success?

    windows.each_cons(2) { |one, following| assert_equal one.start_ns + one.duration_ns, following.start_ns }
    assert_equal JSON.parse(File.read(scratch("stats.json")))["samples"], stored_samples.sum(&:count)
    whole = Profile.new(scratch("whole.pb.gz"))
    { "Object#first" => 0.9e9, "Object#second" => 0.3e9 }.each do |name, truth|
      sum = stored_samples.select { _1.include?(name) }.sum(&:amount)
      assert_in_epsilon truth, sum, 0.2, name
      assert_in_epsilon whole.total { _1.include?(name) }, sum, 0.2, name
    end
  end

  def test_later_forks_share_what_was_read
    agent = start_agent("-r", 499)
    Process.wait(start_ruby(<<~RUBY))
      40.times { |i| eval "def step\#{i} = \#{i == 39 ? "spin(0.03)" : "step\#{i + 1}"}" }
      sleep 0.2
      20.times { Process.wait(fork { GC.start; step0; sleep 0.02; exit! }) }
    RUBY
    await_windows 2
    assert_equal 20, stored_samples.select { _1.names.grep(/step/).size == 40 }.map { _1.labels["pid"] }.uniq.size
    assert_operator agent.metric("rbpf_methods_read_total"), :<, 250
  end

  # Parent and children name one class differently after each fork, so their methods differ in nothing but the name.
  def test_what_relatives_define_after_a_fork_is_never_confused
    agent = start_agent("-r", 499)
    Process.wait(start_ruby(<<~'RUBY'))
      sleep 0.2
      GC.disable
      6.times do |round|
        twin = Class.new { def run = spin(0.04) }
        role = (1..2).find { !fork } || 0
        sleep 0.06 * ((role + round) % 3)
        Object.const_set(Thread.current.name = "#{%w[Parent Elder Junior][role]}#{round}", twin).new.run
        sleep 0.02
        role.zero? ? Process.waitall : exit!
      end
    RUBY
    agent.stop
    named = stored_samples.flat_map { |sample| sample.names.grep(/#run/).map { [_1, "#{sample.labels["thread"]}#run"] } }.uniq
    assert_equal named.map(&:last), named.map(&:first)
    assert_operator named.size, :>=, 12, "of 18"
  end

  def test_limits_delete_only_its_own_files
    first = start_agent(window: "100ms")
    await_windows 1
    assert_refused rbpf("agent", "--cgroup", cgroup.path, "--dir", "store"), 1, /another agent/
    first.stop
    own = File.basename(window_files.first)
    assert_equal [0, 0], [scratch("store"), window_files.first].map { File.stat(_1).mode & 0o007 }
    foreign = [own.sub(/\h{8}\.pb/, "00000000.pb"), "rbpf-1-20200101-000000.pb.gz", "#{own}.keep", "notes.txt"]
    foreign.each { File.write(scratch("store/#{_1}"), "x" * 50_000) }

    agent = start_agent("--max-size", "12KiB", window: "100ms")
    eventually("deletions") { agent.metric("rbpf_windows_deleted_total") >= 3 }
    agent.stop
    assert_equal 3, (Dir.children(scratch("store")) - foreign - [".rbpf-agent"]).size
    assert_empty foreign - Dir.children(scratch("store"))
  end

  def test_a_full_disk_loses_no_sample
    Dir.mkdir(scratch("small"))
    program = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=256k none small && exec "$@"', "sh", RBPF]
    agent = start_agent(dir: "small", program: program)
    small = "/proc/#{agent.pid}/cwd/small"
    assert_raises(Errno::ENOSPC) { File.write("#{small}/filler", "x" * 300_000) }
    Process.wait(start_ruby("spin 0.3"))
    eventually("failures") { agent.metric("rbpf_write_failures_total") >= 3 }
    assert_equal "200", agent.get("/healthz").code
    File.delete("#{small}/filler")
    eventually("the backlog") { stored_samples(small).sum(&:count) == agent.metric("rbpf_samples_total") }
    assert_operator stored_samples(small).count { _1.include?("Object#spin") }, :>, 0
    assert_equal 1, agent.log.scan("No space left").size
  end

  def test_go_tool_pprof_and_prometheus_read_the_endpoint
    %w[go prometheus promtool].each { needs_program(_1) }
    agent = start_agent(window: "1m")
    assert_match %r{\Ahttp://127\.0\.0\.1:}, agent.url
    File.write(scratch("prometheus.yml"), JSON.generate(scrape_configs: [
      { job_name: "rbpf", scrape_interval: "200ms", static_configs: [{ targets: [agent.url.delete_prefix("http://")] }] }
    ]))
    port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
    start("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:#{port}", err: File::NULL)
    %w[shop blog].each { start_ruby(service: _1) }

    pprof = ->(*arguments) { execute!({ "PPROF_TMPDIR" => scratch, "no_proxy" => "*" }, "go", "tool", "pprof", *arguments).out }
    assert_match(/Duration: 2(\.\d+)?s.*Object#steady/m, pprof.call("-top", "#{agent.url}/debug/pprof/profile?seconds=2"))
    tags = pprof.call("-tags", "#{agent.url}/debug/pprof/profile?seconds=1&service_name=blog")
    assert_equal %w[host role ruby_version service_name], tags.scan(/^ (\w+): Total/).flatten
    refute_includes tags, "shop"
    { "/debug/pprof/profile?seconds=0" => "400", "/debug/pprof/profile?seconds=1e9" => "400", "/debug/pprof/heap" => "404",
      "/healthz" => "200" }.each { |path, status| assert_equal status, agent.get(path).code, path }
    execute!("promtool", "check", "metrics", stdin_data: agent.get("/metrics").body)
    eventually("Prometheus to scrape") do
      execute({ "no_proxy" => "*" }, "promtool", "query", "instant", "http://127.0.0.1:#{port}", "rbpf_processes").out.include?("=> 2 ")
    end

    assert_empty window_files
    waiting = Thread.new { agent.get("/debug/pprof/profile?seconds=300") rescue nil }
    sleep 0.1
    assert_predicate agent.stop, :success?
    waiting.join
    assert_operator stored_samples.count { _1.include?("Object#steady") }, :>, 0, "SIGTERM flushes the window"
  end

  def test_nothing_listens_and_no_http_library_is_loaded_by_default
    pid = start(RBPF, "agent", "--cgroup", cgroup.path, "--dir", "store", err: scratch("log"))
    eventually("its start") { File.read(scratch("log")).include?("profiling") }
    assert_empty Dir["/proc/#{pid}/fd/*"].map { File.readlink(_1) rescue "" }.grep(/socket/)
    refute_match(/libcurl|microhttpd/, File.read("/proc/#{pid}/maps"))
  end

  def test_a_config_file_as_people_save_it
    File.write(scratch("agent.toml"), <<~'TOML'.gsub("\n", "\r\n").chomp.prepend("\uFEFF"))
      # Überwachung
      rate = 10  # overridden
      window = "5m"
      timeline = true
      label = [
        "team=a #1, b",  # it's "quoted"
        'env=prod',
      ]
      [agent]
      service-rule = 'directory:/(rbpf)-\w+=\1'
    TOML
    start_agent("--config", "agent.toml", "-r", 100)
    start_ruby
    labels = await_sample("a sample") { true }.labels
    assert_equal ["a #1, b", "prod", "rbpf"], labels.values_at("team", "env", "service_name")
    assert_includes labels, "timestamp_ns"
    assert_in_epsilon 1e7, windows.first.period, 0.01
  end

  def test_a_bad_setting_is_named
    File.write(scratch("token"), "one\ntwo\n")
    local = "otlp = 'http://127.0.0.1:1'\n"
    { "max_age = '1h'" => /'max_age' is no setting/, "[push]\nrate = 1" => /'push.rate' is no setting/,
      "window = 'soon'" => /--window: 'soon'/, "rate = fast" => /'fast' is not a usable rate/,
      "rate = 1\nrate = 2" => /'rate' takes one value/, "quiet = maybe" => /'quiet' is a switch/,
      "\nrate: 5" => /line 2: this is not KEY = VALUE/, "dir = \"a" => /line 1: the value of 'dir'/,
      'service = "a\d"' => /'service'.*single quotes/, "service = '('" => /--service: .* not a regular expression/,
      "service-rule = 'command:(.*)=\\1'" => /--service-rule: .* secrets/, "label = 'pid=1'" => /--label: rbpf sets 'pid'/,
      "max-size = '1 potato'" => /--max-size/, "listen = ':80'" => /--listen/, "mode = 'cpu,heap'" => /no mode 'heap'/,
      "otlp = 'http://ann:pw@127.0.0.1:1'" => /--otlp: this is not a usable URL; [^@]*\z/, "otlp-tenant = 'a'" => /--otlp: its other/,
      "otlp = 'http://127.1:1'\notlp-token-file = 'token'" => /unencrypted/, "#{local}otlp-tenant = 'a b'" => /--otlp-tenant/,
      "rate =\u00A01" => /no-break space/, "rate = 1".encode("UTF-16") => /UTF-16/ }.each do |text, cause|
      File.binwrite(scratch("bad.toml"), text)
      assert_refused rbpf("agent", "--config", "bad.toml", "--cgroup", cgroup.path, "--dir", "store"), 2, cause
    end
    assert_refused rbpf("agent", "--cgroup", scratch, "--dir", "store"), 2, /--cgroup: .* no version 2 cgroup/
    assert_refused rbpf("agent", "--cgroup", cgroup.path, "--dir", "store", "--otlp", "http://127.0.0.1:1", "--otlp-token-file", "token"),
                   1, /'token' has several lines/
  end
end
