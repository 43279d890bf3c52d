# frozen_string_literal: true

require_relative "support/reporting"

# Each format in its real viewer. All must find the same 1,100 samples, and a hostile name must stay text.
class ViewersTest < ReportingTest
  MODULES = "#{ROOT}/node_modules"

  def setup
    hostile = [[SERVE, "#{HOSTILE}@/shop/#{HOSTILE}.rb@1"], 100, WEB.merge("thread" => HOSTILE)]
    write_profile("shop.pb.gz", [*SHOP, hostile])
  end

  def convert(name) = name.tap { report("shop.pb.gz", "-o", name) }
  def view(viewer, file) = JSON.parse(execute!("node", "#{__dir__}/browser/view.js", viewer, scratch(file)).out)

  def test_pprof
    needs_program("go")
    top = execute!("go", "tool", "pprof", "-top", "-unit=ms", convert("copy.pb.gz"))
    assert_empty top.err
    assert_match(/100% of 1100ms total/, top.out)
    assert_match(/180ms .* 250ms .* Order#total$/, top.out)
    assert_includes top.out, "  #{HOSTILE}\n"
  end

  def test_collapsed_and_summary
    assert_equal 1100, File.readlines(scratch(convert("a.folded"))).sum { Integer(_1[/\d+$/]) }
    assert_match(/\Acpu: 1.10 s in 1,100 samples/, File.read(scratch(convert("a.txt"))))
  end

  def test_callgrind_annotate
    needs_program("callgrind_annotate")
    own, inclusive = %w[no yes].map do |choice|
      execute!("callgrind_annotate", "--auto=no", "--threshold=100", "--inclusive=#{choice}", convert("a.callgrind"))
    end
    assert_empty own.err
    assert_match(/^1,100,000,000 \(100.0%\)  PROGRAM TOTALS$/, own.out)
    assert_equal 1_100_000_000, own.out.scan(/^ *([\d,]+) \(.*%\)  \S.*:/).sum { _1[0].delete(",").to_i }
    assert_match(/100,000,000 .*:\(marking\)$/, own.out)
    assert_includes own.out, ".rb:#{HOSTILE}"
    assert_match(/ 950,000,000 .*:OrdersController#show$/, inclusive.out)
    assert_match(/ 250,000,000 .*:Order#total$/, inclusive.out)
  end

  def test_speedscope
    needs_browser
    seen = view("speedscope", convert("a.speedscope.json"))
    assert_empty seen["problems"]
    assert_equal({ "#{HOSTILE} (pid 11, tid 12)" => "850.00ms", "jobs (pid 21, tid 21)" => "250.00ms" }, seen["totals"])
    assert_includes seen["text"], HOSTILE
  end

  def test_flame_graph
    needs_browser
    seen = view("svg", convert("a.svg"))
    assert_empty seen["problems"]
    assert_equal %w[g rect script svg text title], seen["tags"]
    assert_equal 1, seen["scripts"]
    assert_includes seen["titles"], "all (1.10 s, 100.0%)"
    assert_includes seen["titles"], "#{HOSTILE} (100 ms, 9.1%)\n#{HOSTILE}.rb"
    assert_in_delta 0.6 / 1.1, seen["before"]["ActiveRecord::Core#find"], 0.002
    assert_in_delta 0.6 / 0.95, seen["after"]["ActiveRecord::Core#find"], 0.002
    assert_equal 0, seen["after"][HOSTILE]
  end

  def test_differential_flame_graph
    write_profile("base.pb.gz", [[%w[main same], 200], [%w[main gone], 200]], seconds: 20)
    write_profile("new.pb.gz", [[%w[main same], 100], [%w[main new], 100]])
    frames = report("new.pb.gz", "--base", "base.pb.gz", "-f", "flamegraph")
             .scan(/width="([\d.]+)%".*<title>(\w+) \((.*)\)<.*fill="hsl\((\d+),(\d+)%/)
             .to_h { |width, name, *rest| [name, [width.to_f, *rest]] }
    assert_equal [25.0, "10.0 ms in the base, 0 now", "215", "85"], frames["gone"]
    assert_equal [25.0, "0 in the base, 10.0 ms now", "4", "85"], frames["new"]
    assert_equal [50.0, "10.0 ms in the base, 10.0 ms now", "215", "0"], frames["same"]
  end

  # Yields a way to query the Firefox Profiler's loader, which runs as a daemon.
  def in_firefox_profiler(file)
    needs_program("node")
    program = "#{MODULES}/@firefox-devtools/profiler-cli/dist/profiler-cli.js"
    needs(File.exist?(program), "run npm ci")
    command = [{ "PROFILER_CLI_SESSION_DIR" => scratch("sessions") }, "node", program]
    execute!(*command, "load", file)
    yield ->(*arguments) { JSON.parse(execute!(*command, *arguments, "--json").out) }
  ensure
    execute(*command, "stop") if command
  end

  def self_counts(query, thread)
    query.call("thread", "functions", "--thread", thread)["functions"]
         .to_h { [_1["nameWithLibrary"], _1["selfSamples"]] }.reject { _2.zero? }
  end

  def test_firefox_profiler
    in_firefox_profiler(convert("a.firefox.json")) do |query|
      web, jobs = %w[t-0 t-1].map { self_counts(query, _1) }
      assert_equal({ "Order#total" => 180, "Set#add" => 70 }, jobs)
      assert_equal [850, 100], [web.values.sum, web[HOSTILE]]
    end
  end

  def test_firefox_profiler_shows_states_and_cuts_a_stretch
    at = ->(millisecond, state) { WEB.merge("state" => state, "timestamp_ns" => START + millisecond * MILLISECOND) }
    write_profile("shop.pb.gz",
                  [*(1..100).map { [[SERVE, _1 > 80 ? "(garbage collection)" : "work"], 1, at.call(_1, "running")] },
                   [[SERVE, "query"], 600, at.call(700, "blocked")], [[SERVE, "query"], 200, at.call(900, "gvl")]],
                  type: "wall", seconds: 1)
    assert_equal 900, File.readlines(scratch(convert("a.folded"))).sum { Integer(_1[/\d+$/]) }
    assert_equal 900 * MILLISECOND, JSON.parse(File.read(scratch(convert("a.speedscope.json"))))["profiles"][0]["weights"].sum
    in_firefox_profiler(convert("a.firefox.json")) do |query|
      assert_equal({ "query" => 800, "work" => 80, "(garbage collection)" => 20 }, self_counts(query, "t-0"))
      markers = query.call("thread", "markers", "--thread", "t-0")["byType"].flat_map { _1["topMarkers"] }
      # The viewer's clock starts at the first sample.
      assert_equal [["GC", 79, 20], ["blocked", 99, 600], ["waiting for the GVL", 699, 200]],
                   markers.map { _1.values_at("label", "start", "duration") }
      categories = query.call("thread", "samples", "--thread", "t-0")["categoryBreakdown"]["categories"]
      assert_equal({ "blocked" => 600, "waiting for the GVL" => 200, "C method" => 80, "GC" => 20 },
                   categories.to_h { _1.values_at("name", "samples") })
      query.call("zoom", "push", "0.0495,0.2995")
      counts = self_counts(query, "t-0")
      assert_in_delta 200, counts["query"], 2
      assert_equal 30, counts["work"]
    end
  end

  def test_firefox_profiler_has_a_timeline_for_each_thread
    samples = Array.new(1000) do |millisecond|
      labels = (millisecond % 10 == 0 ? JOBS : WEB).merge("timestamp_ns" => START + millisecond * MILLISECOND)
      [[SERVE, millisecond < 300 ? "early" : "late"], 1, labels]
    end
    write_profile("shop.pb.gz", samples.shuffle(random: Random.new(1)))
    in_firefox_profiler(convert("a.firefox.json")) do |query|
      query.call("zoom", "push", "0.1995,0.4995")
      assert_equal [{ "early" => 90, "late" => 180 }, { "early" => 10, "late" => 20 }],
                   %w[t-0 t-1].map { self_counts(query, _1) }
    end
  end
end
