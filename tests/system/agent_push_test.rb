# frozen_string_literal: true

require_relative "support/agent"
require_relative "support/push_server"

class AgentPushTest < AgentSystemTest
  TOKEN = "s3cr3t-token"

  def setup
    needs_program("protoc")
    @servers = []
  end

  def teardown
    @started.each { stop(_1) }
    @servers.each(&:close)
    assert_empty @servers.flat_map(&:violations)
  end

  def test_both_protocols_carry_what_was_stored
    pyroscope, otlp = serve, serve
    agent = start_agent("--pyroscope", "#{pyroscope.url}/", "--otlp", "#{otlp.url}/otlp", "--label", "env=tést",
                        "--timeline", "-r", 199, window: "1s")
    shop = start_ruby("def sell = spin(0.2); 2.times { fork { Thread.new { sell }.join } }; Process.waitall")
    deep = start_ruby("def dive(n) = n.zero? ? spin(0.2) : dive(n - 1); dive(1500)", service: "deep\xFF")
    [shop, deep].each { Process.wait(_1) }
    assert_predicate agent.stop, :success?

    stored = stored_samples
    assert_equal 2, stored.select { _1.include?("Object#sell") }.map { _1.labels["pid"] }.uniq.size
    { pyroscope => "service_name", otlp => "service.name" }.each do |server, key|
      assert_equal counts(stored.select { _1.frames.size <= 1000 }, "service_name"),
                   counts(server.samples.reject { _1.include?("(truncated)") }, key)
      assert_equal stored.sum(&:amount), server.samples.sum(&:amount)
      assert_empty server.samples.flat_map { _1.labels.keys } & %w[pid tid thread timestamp_ns]
      assert_equal ["tést"], server.samples.map { _1.labels["env"] }.uniq
      assert_empty server.uploads.map(&:start_ns) - windows.map(&:start_ns)
      cut = server.samples.find { _1.include?("(truncated)") && _1.include?("Object#spin") }
      assert_equal [1000, "<main>", "deep\\xFF"], [cut.frames.size, cut.names.last, cut.labels[key]]
    end
    assert_equal [%w[process_cpu false cpu]], pyroscope.uploads.map { [*_1.labels.values_at("__name__", "__delta__"), _1.type] }.uniq
    assert_equal [["samples:count:cpu:nanoseconds", Socket.gethostname, RUBY_VERSION]],
                 otlp.uploads.map { [_1.type, *_1.labels.values_at("host.name", "process.runtime.version")] }.uniq
    assert_equal ["/otlp/v1development/profiles"], otlp.requests.map(&:target).uniq
  end

  def test_each_mode_has_its_name_its_types_and_its_labels
    pyroscope, otlp = serve, serve
    agent = start_agent("-m", "wall,gvl,alloc,exceptions,syscalls", "--tag", "tenant=thread:tenant",
                        "--pyroscope", pyroscope.url, "--otlp", otlp.url, window: "1m")
    Process.wait(start_ruby(<<~RUBY))
      def work = (spin(0.02); Array.new(20_000) { +"" }; Integer("x") rescue sleep 0.005)
      sleep 0.5
      Array.new(2) { Thread.new { Thread.current[:tenant] = "acme"; 20.times { work } } }.each(&:join)
    RUBY
    assert_predicate agent.stop, :success?

    assert_equal %w[exceptions:exceptions gvl:delay memory:alloc_objects syscalls:syscall_time wall:wall],
                 pyroscope.uploads.map { "#{_1.labels["__name__"]}:#{_1.type}" }.uniq.sort
    assert_equal %w[alloc_objects:memory delay:gvl exceptions:exceptions syscall_time:syscalls syscalls:syscalls wall:wall],
                 otlp.uploads.map { _1.type.split(":").values_at(0, 2).join(":") }.uniq.sort
    assert_equal otlp.uploads.size, otlp.uploads.uniq(&:id).size
    sent = ->(server, type, column) { server.uploads.select { _1.type.start_with?(type) }.flat_map(&:samples).sum(&column) }
    windows.each do |window|
      type = { "gvl" => "delay", "syscalls" => "syscall_time" }.fetch(window.facts["mode"], window.facts["mode"])
      assert_equal [window.total] * 2, [sent.call(pyroscope, type, :amount), sent.call(otlp, type, :count)], type
    end
    [pyroscope, otlp].each do |server|
      labels = server.samples.flat_map { _1.labels.to_a }
      assert_empty [%w[tenant acme], %w[state gvl], %w[exception ArgumentError], %w[syscall futex]] - labels
    end
  end

  def test_a_large_window_is_split_and_labels_are_capped
    server = serve
    agent = start_agent("--pyroscope", server.url, "--otlp", server.url, "--max-label-values", 2, "-r", 999, window: "1m")
    # Long names make megabytes of few samples.
    script = '1100.times { |i| eval("def m#{i}_#{"x" * 3000} = spin(0.001); m#{i}_#{"x" * 3000}") }'
    [start_ruby(script, service: "large"), *%w[b c d].map { start_ruby("spin(0.05)", service: _1) }].each { Process.wait(_1) }
    agent.stop

    assert_operator Zlib.gunzip(File.binread(window_files.first)).bytesize, :>, 2 << 20
    %w[service_name service.name].each do |key|
      samples = server.samples.select { _1.labels[key] }
      assert_equal stored_samples.sum(&:count), samples.sum(&:count)
      assert_includes samples.map { _1.labels[key] }, "(other)"
      assert_equal 3, samples.map { _1.labels[key] }.uniq.size
    end
  end

  def test_no_window_is_lost_to_a_failing_server
    scripts = [[[429, "Retry-After: 2\r\n"], nil, [500], nil, :hang], [[503], nil, :close, nil, [502], nil, [504]]]
    pyroscope, otlp = scripts.map { |faults| serve { faults.shift } }
    agent = start_agent("--pyroscope", pyroscope.url, "--otlp", otlp.url, "--push-timeout", "2s")
    ruby = start_ruby
    eventually("a backlog") { windows.count { _1.samples.any? } >= 6 }
    stop ruby
    eventually("every fault") { scripts.all?(&:empty?) && agent.metric("rbpf_export_pending_windows").zero? }
    assert_operator agent.metric("rbpf_export_retries_total"), :>=, 6
    assert_equal 0, agent.metric("rbpf_lost_samples_total")
    agent.stop

    [pyroscope, otlp].each { assert_all_delivered _1 }
    assert_operator pyroscope.requests[1].time - pyroscope.requests[0].time, :>=, 2
    assert_operator windows.map(&:duration_ns).max, :<, 2e9, "a window waited for the server"
  end

  def test_windows_outlive_an_outage_and_a_kill
    gone = serve.tap(&:close)
    options = ["--pyroscope", gone.url, "--otlp", gone.url]
    agent = start_agent(*options)
    start_ruby
    eventually("a backlog") { windows.count { _1.samples.any? } >= 3 }
    assert_match(/pyroscope: cannot push: .*connect/i, agent.log)
    agent.stop(:KILL)

    server = serve(port: gone.port)
    agent = start_agent(*options)
    eventually("the backlog to go") { agent.metric("rbpf_export_pending_windows").zero? }
    agent.stop
    assert_equal 2 * stored_samples.sum(&:count), server.samples.sum(&:count)

    before = server.uploads.map(&:start_ns).max
    server.uploads.clear
    start_agent(*options).stop
    assert_empty server.uploads.select { _1.start_ns <= before }, "what was delivered was sent again"
  end

  def test_a_refused_window_does_not_block_those_behind_it
    partial_success = "\x0a\x08\x08\x01\x12\x04full"
    poison = nil
    refusals = [[400, "", "bad profile"], [200, "", partial_success]]
    pyroscope = serve { |request| [500] if (poison ||= request.body) == request.body }
    otlp = serve { refusals.shift }
    agent = start_agent("--pyroscope", pyroscope.url, "--otlp", otlp.url)
    start_ruby
    eventually("later windows") { pyroscope.uploads.any? && otlp.uploads.any? }
    assert_equal 2, agent.metric("rbpf_export_windows_total", "otlp", "refused")
    assert_equal 0, agent.metric("rbpf_export_retries_total", "otlp")
    assert_match(/refused: HTTP 400 bad profile.*refused: HTTP 200 full/m, agent.log)
  end

  def test_what_the_limits_force_out_is_counted
    pyroscope, otlp = serve { :hang }, serve { :hang }
    agent = start_agent("--pyroscope", pyroscope.url, "--pyroscope-max-age", "500ms", "--otlp", otlp.url,
                        "--max-size", "4KiB", "--push-timeout", "300ms", window: "100ms")
    start_ruby
    eventually("both losses") do
      agent.metric("rbpf_export_windows_total", "pyroscope", "expired").positive? &&
        agent.metric("rbpf_export_windows_total", "otlp", "deleted").positive?
    end
  end

  def test_a_hung_server_does_not_hold_up_the_exit
    server = serve { :hang }
    agent = start_agent("--pyroscope", server.url, "--push-timeout", "10m")
    start_ruby
    eventually("a request") { server.requests.any? }
    Process.kill(:TERM, agent.pid)
    assert_predicate eventually("the exit") { Process.wait2(agent.pid, Process::WNOHANG) }.last, :success?
    assert_match(/windows left on disk for pyroscope/, agent.log)
  end

  def test_tls_is_verified_and_credentials_stay_out_of_the_log
    echo = [true]
    server = serve(tls: tls_context) { |request| [401, "", "bad #{request.headers["authorization"]}"] if echo.shift }
    File.write(scratch("token"), "\uFEFF#{TOKEN}\r\n")
    File.write(scratch("basic"), "ann:pass word\n")
    url = "https://localhost:#{server.port}"
    start_ruby
    doubter = start_agent("--pyroscope", url, "--pyroscope-token-file", "token", "--otlp", url.sub("localhost", "127.0.0.1"),
                          "--otlp-ca-file", "ca.pem", dir: "other")
    eventually("both refusals") { doubter.log =~ /pyroscope: .*certificate/ && doubter.log =~ /otlp: .*name/ }
    doubter.stop
    assert_empty server.requests

    agent = start_agent("--pyroscope", url, "--pyroscope-ca-file", "ca.pem", "--pyroscope-token-file", "token",
                        "--pyroscope-tenant", "team-a", "--otlp", url, "--otlp-ca-file", "ca.pem", "--otlp-basic-auth-file", "basic")
    sent = -> { server.requests.map { _1.headers.values_at("authorization", "x-scope-orgid") }.uniq.sort }
    eventually("both requests") { sent.call.size == 2 }
    assert_equal [["Basic #{["ann:pass word"].pack("m0")}", nil], ["Bearer #{TOKEN}", "team-a"]], sent.call
    File.write(scratch("token"), "rotated")
    eventually("the new token") { sent.call.include?(["Bearer rotated", "team-a"]) }
    assert_match(/HTTP 401 bad \w+ \[redacted\]/, agent.log)
    refute_match(/#{TOKEN}|pass word|YW5u/, agent.log + agent.get("/metrics").body)
  end

  def test_proxies
    proxy, direct = serve, serve
    start_ruby
    # 127.1 is loopback too, but is not written as such.
    target = "http://127.1:#{direct.port}"
    start_agent("--otlp", target, "--pyroscope", direct.url, env: { "http_proxy" => proxy.url, "no_proxy" => "", "NO_PROXY" => "" })
    start_agent("--pyroscope", direct.url, "--proxy", proxy.url, dir: "other", env: { "no_proxy" => "", "NO_PROXY" => "" })
    eventually("all three") { proxy.requests.map(&:target).uniq.size == 2 && direct.uploads.any? }
    assert_equal %w[/push.v1.PusherService/Push /v1development/profiles], proxy.requests.map { URI(_1.target).path }.uniq.sort
    assert_equal [direct.port], proxy.requests.map { URI(_1.target).port }.uniq
    assert_equal ["/push.v1.PusherService/Push"], direct.requests.map(&:target).uniq
  end

  private

  def serve(**options, &fault) = PushServer.new(**options, &fault).tap { @servers << _1 }

  def counts(samples, key)
    samples.group_by { [_1.labels[key], _1.labels["role"], _1.frames.map { |frame| frame.to_a.first(4) }] }
           .transform_values { _1.sum(&:count) }
  end

  def assert_all_delivered(server)
    assert_equal windows.reject { _1.samples.empty? }.to_h { [_1.start_ns, _1.count] },
                 server.uploads.uniq(&:id).group_by(&:start_ns).transform_values { _1.flat_map(&:samples).sum(&:count) }
  end

  def tls_context
    key = OpenSSL::PKey::EC.generate("prime256v1")
    certificate = OpenSSL::X509::Certificate.new
    certificate.subject = certificate.issuer = OpenSSL::X509::Name.parse("/CN=localhost")
    certificate.not_before, certificate.not_after = Time.now - 60, Time.now + 600
    certificate.public_key = key
    File.write(scratch("ca.pem"), certificate.sign(key, "SHA256").to_pem)
    OpenSSL::SSL::SSLContext.new.tap { _1.add_certificate(certificate, key) }
  end
end
