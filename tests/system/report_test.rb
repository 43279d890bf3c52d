# frozen_string_literal: true

require_relative "support/reporting"

# The summary, its tables, the filters and comparisons.
class ReportTest < ReportingTest
  def setup = write_profile("shop.pb.gz")

  def table(key, *options) = cells(report("shop.pb.gz", "--by", key, *options)).drop(4)
  def stacks(*options) = report("shop.pb.gz", "-f", "collapsed", *options).lines(chomp: true)
  def samples(*options) = stacks(*options).sum { Integer(_1[/\d+\z/]) }

  def test_the_summary_leads_with_the_lines_of_the_application
    assert_equal <<~TEXT, execute!({ "TZ" => "UTC" }, RBPF, "report", "shop.pb.gz").out
      cpu: 1.00 s in 1,000 samples over 10.0 s (0.10 cores)
      2027-01-02 12:00:00 UTC, Ruby 3.3.6, 2 processes, application in /shop

      share      cpu  your lines, with what they call                                mostly
      60.0%   600 ms  app/controllers/orders_controller.rb:3  OrdersController#show  database driver
      18.0%   180 ms  app/models/order.rb:4                   Order#total            application
      10.0%   100 ms  app/controllers/orders_controller.rb:4  OrdersController#show  GC
       7.0%  70.0 ms  app/models/order.rb:2                   Order#total            application

      By category: database driver 40.0%, application 25.0%, ORM 20.0%, GC 10.0%, other gems 5.0%
      No thread ran for more than 7.5% of the time; --mode wall shows the waiting

       self      cpu  total  hottest methods
      40.0%   400 ms  40.0%  PG::Connection#exec
      20.0%   200 ms  60.0%  ActiveRecord::Core#load  activerecord/lib/core.rb
      18.0%   180 ms  25.0%  Order#total              app/models/order.rb
      10.0%   100 ms  10.0%  (marking)
       7.0%  70.0 ms   7.0%  Set#add                  set.rb
    TEXT
  end

  def test_code_outside_the_root_is_pointed_out
    write_profile("engine.pb.gz", [[["#{SHOW}@3", "Tax.rate@/engines/tax.rb@7", "Set#add@/usr/lib/ruby/3.3.0/set.rb@9"], 90, {}], [["#{SHOW}@3", *FIND], 10, {}]])
    summary = report("engine.pb.gz")
    assert_match(/OrdersController#show +other$/, summary)
    assert_includes summary, "90.0% is in /engines/tax.rb:7, outside the application"
    summary = report("engine.pb.gz", "--app-root", "/shop", "--app-root", "/engines")
    assert_match(/^90.0% .* tax.rb:7 +Tax.rate +application$/, summary)
    refute_includes summary, "outside the application"
  end

  def write_wall_profile
    pool = [SERVE, "Thread::ConditionVariable#wait"]
    list = "OrdersController#index@/shop/app/controllers/orders_controller.rb@9"
    write_profile("wall.pb.gz",
                  [[pool, 9000, { "state" => "blocked" }],
                   [[SERVE, "#{SHOW}@3", *FIND, "PG::Connection#exec"], 600, { "state" => "blocked", "endpoint" => "Orders#show" }],
                   [[SERVE, "#{SHOW}@4"], 150, { "state" => "running", "endpoint" => "Orders#show" }],
                   [[SERVE, list], 250, { "state" => "gvl", "endpoint" => "Orders#index" }]], type: "wall")
  end

  def test_a_wall_summary_leads_with_the_slow_query
    assert_equal <<~TEXT, execute!({ "TZ" => "UTC" }, RBPF, "report", write_wall_profile).out
      wall: 1.00 s in 1,000 samples over 10.0 s (0.10 threads)
      2027-01-02 12:00:00 UTC, Ruby 3.3.6, application in /shop
      Idle threads are hidden (9.00 s); --idle shows them

      share    wall  endpoints     your top line in it                              mostly
      75.0%  750 ms  Orders#show   app/controllers/orders_controller.rb:3 (80.0%)   blocked
      25.0%  250 ms  Orders#index  app/controllers/orders_controller.rb:9 (100.0%)  gvl

      share    wall  your lines, with what they call                                 mostly
      60.0%  600 ms  app/controllers/orders_controller.rb:3  OrdersController#show   blocked, database driver
      25.0%  250 ms  app/controllers/orders_controller.rb:9  OrdersController#index  gvl, application
      15.0%  150 ms  app/controllers/orders_controller.rb:4  OrdersController#show   running, application

      By state: blocked 60.0%, gvl 25.0%, running 15.0%
      By category: database driver 60.0%, application 40.0%
      Threads waited for the GVL; --mode gvl shows who held it

       self    wall  total  methods that run or wait
      60.0%  600 ms  60.0%  PG::Connection#exec
      25.0%  250 ms  25.0%  OrdersController#index    app/controllers/orders_controller.rb
      15.0%  150 ms  75.0%  OrdersController#show     app/controllers/orders_controller.rb
    TEXT
  end

  def test_only_views_hide_idle_threads
    report(write_wall_profile, "--app", *%w[a.svg a.html a.txt a.folded a.pb.gz].flat_map { ["-o", _1] })
    %w[a.svg a.html a.txt].each { assert_match(/wall: 1.00 s.*Idle threads are hidden \(9.00 s\)/m, File.read(scratch(_1))) }
    assert_equal 10_000, File.readlines(scratch("a.folded")).sum { Integer(_1[/\d+$/]) }
    assert_equal 10_000, Profile.new(scratch("a.pb.gz")).count
    assert_match(/\Awall: 10.0 s .*\n.*\n\n/, report("wall.pb.gz", "--idle"))
    assert_match(/\Awall per second: 100 ms in the base.*Orders#show/m, report("wall.pb.gz", "--base", "wall.pb.gz"))
  end

  def test_the_summary_shows_losses
    write_profile("lossy.pb.gz",
                  facts: { "lost_samples" => 3, "unresolved_frames" => 2, "frames" => 5000, "truncated_stacks" => 0 })
    assert_includes report("lossy.pb.gz", "lossy.pb.gz"),
                    "Incomplete: lost samples: 6, unresolved frames: 4 of 10,000\n"
  end

  def test_tables_by_each_key
    assert_includes table("method"),
                    ["0.0%", "0", "95.0%", "OrdersController#show", "app/controllers/orders_controller.rb"]
    assert_equal ["60.0%", "600 ms", "60.0%", "ActiveRecord::Core#load", "activerecord/lib/core.rb:70"],
                 table("line").first
    assert_equal ["18.0%", "180 ms", "25.0%", "app/models/order.rb"], table("file")[1]
    assert_includes table("gem"), ["20.0%", "200 ms", "60.0%", "activerecord"]
    assert_equal ["40.0%", "400 ms", "database driver"], table("category").first
    assert_equal [["75.0%", "750 ms", "web"], ["25.0%", "250 ms", "jobs"]], table("thread")
    assert_equal [["75.0%", "750 ms", "11"], ["25.0%", "250 ms", "21"]], table("pid")
    assert_equal [["75.0%", "750 ms", "(none)"], ["25.0%", "250 ms", "acme"]], table("tenant")
  end

  def test_filters_that_choose_samples
    assert_equal 600, samples("--focus", "Core#find")
    assert_equal 250, samples("--focus", 'models/order\.rb')
    assert_equal 500, samples("--ignore", "PG::", "--ignore", "garbage")
    assert_equal 250, samples("--where", "pid=21")
    assert_equal 0, samples("--where", "pid=21", "--where", "thread=web")
    assert_match(/\Acpu: 0 in 0 samples/, report("shop.pb.gz", "--focus", "nothing"))
  end

  def test_filters_that_remove_frames
    assert_equal ["(outside the application) 50", "OrdersController#show 700", "OrdersController#show;Order#total 70",
                  "OrdersController#show;Order#total;Order#total 180"], stacks("--app")
    assert_includes stacks("--fold-gems"), "(gem puma);OrdersController#show;(gem activerecord);(gem pg) 400"
    assert_includes stacks("--hide", "ActiveRecord|Array"), "Puma::Server#run;OrdersController#show 200"
    refute_match(/category/, report("shop.pb.gz", "--app"))
  end

  def test_the_root_can_be_overridden
    assert_equal ["(outside the application) 750", "Order#total 70", "Order#total;Order#total 180"],
                 stacks("--app", "--app-root", "/shop/app/models/")
  end

  def test_time_ranges_pick_windows_from_a_directory
    FileUtils.mkdir_p(scratch("store/day"))
    now = Time.now.to_i
    { "old" => 3600, "recent" => 600, "new" => 10 }.each do |name, age|
      write_profile("store/day/#{name}.pb.gz", [[[name], 1]], start: (now - age) * 1_000_000_000)
    end
    File.write(scratch("store/notes.txt"), "no profile")
    assert_equal "new 1\nrecent 1\n", report("store", "--since", "15m", "-f", "collapsed")
    assert_equal "old 1\n", report("store", "--until", Time.at(now - 900).utc.strftime("%FT%TZ"), "-f", "collapsed")
    assert_match(/in 3 samples over 30\.0 s/, report("store"))
    assert_match(/no file fits; they were recorded from /, rbpf!("report", "store", "--until", "2h").err)
    assert_refused rbpf("report", "shop.pb.gz", "--since", "+5s"), 1, /shop\.pb\.gz.*no timeline.*--timeline/
  end

  def test_modes_are_not_mixed
    write_profile("wall.pb.gz", [[["sleep"], 5]], type: "wall")
    assert_refused rbpf("report", "."), 1, /wall\.pb\.gz.*measures samples, wall.*shop\.pb\.gz.*--mode/
    assert_equal "sleep 5\n", report(".", "--mode", "wall", "-f", "collapsed")
  end

  def write_order_source
    FileUtils.mkdir_p(scratch("checkout/app/models"))
    File.write(scratch("checkout/app/models/order.rb"), "def total\r\n\tseen.add(1)\r\n  total\r\n  \e[2J\r\nend\r\n")
    File.utime(0, 0, scratch("checkout/app/models/order.rb"))
  end

  def test_annotated_source
    write_order_source
    assert_equal <<~TEXT, report("shop.pb.gz", "--annotate", "Order#", "--source-root", "checkout").lines.drop(3).join
      app/models/order.rb
      share    total    self  line
                                 1  def total
       7.0%  70.0 ms             2    seen.add(1)
      18.0%   180 ms             3    total
      18.0%   180 ms  180 ms     4    \\x1B[2J
                                 5  end
    TEXT
    File.utime(0, Time.utc(2028), scratch("checkout/app/models/order.rb"))
    assert_match(/written since the recording/,
                 report("shop.pb.gz", "--annotate", "Order#", "--source-root", "checkout"))
    assert_match(%r{cannot read /shop/app/models/order\.rb.* 4  Order#total}m,
                 report("shop.pb.gz", "--annotate", "Order#"))
    assert_refused rbpf("report", "shop.pb.gz", "--annotate", "Nothing"), 1, /matches no sampled method/
  end

  def test_the_page_holds_source_only_when_asked
    write_order_source
    refute_includes report("shop.pb.gz", "-f", "html", "--source-root", "checkout"), "seen.add"
    assert_includes report("shop.pb.gz", "-f", "html", "--source-root", "checkout", "--annotate", "."), "seen.add"
  end

  # Three times as long, in another release's directory, and only the query costs less.
  def write_base
    longer = SHOP.map do |frames, count, labels|
      [frames.map { _1.sub("/shop", "/old") }, count == 400 ? 300 : 3 * count, labels]
    end
    write_profile("base.pb.gz", longer, seconds: 30, facts: { "app_root" => "/old" })
  end

  def test_recordings_of_different_lengths_compare_per_second
    rows = cells(report("shop.pb.gz", "--base", write_base))
    assert_equal ["cpu per second: 70.0 ms in the base over 30.0 s, 100 ms now over 10.0 s (+42.9%)"], rows.first
    assert_includes rows,
                    ["+30.0 ms", "+75%", "40.0 ms", "70.0 ms", "OrdersController#show", "app/controllers/orders_controller.rb"]
    methods = table("method", "--base", "base.pb.gz")
    assert_equal ["+30.0 ms", "+300%", "10.0 ms", "40.0 ms", "PG::Connection#exec"], methods.first
    assert_equal ["0"], methods.drop(1).map(&:first).uniq
  end

  def test_costs_per_request
    assert_equal ["60.0%", "3.00 ms", "60.0%"], table("line", "--per", "200").first.first(3)
    rows = table("category", "--base", write_base, "--per", "200", "--base-per", "100")
    assert_equal ["-6.25 ms", "-83%", "7.50 ms", "1.25 ms", "application"], rows.first
  end

  def test_wrong_usage
    { [] => /no profile is given/, %w[shop.pb.gz --by tenat] => /no sample has the label 'tenat'.*tenant/,
      %w[shop.pb.gz --where tenat=a] => /label 'tenat'/, %w[shop.pb.gz --where web] => /not LABEL=VALUE/,
      %w[shop.pb.gz --focus Hash#\[\]] => /not a regular expression/, %w[shop.pb.gz --since noon] => /'noon'/,
      %w[shop.pb.gz --since 1m --until 5m] => /not before/, %w[shop.pb.gz --per 0] => /not a number of requests/,
      %w[shop.pb.gz --per 5 --base shop.pb.gz] => /--base-per/,
      %w[shop.pb.gz -o out.json] => /does not tell the format/,
      %w[shop.pb.gz -f xml] => /no format 'xml'/, %w[shop.pb.gz --by gem -o a.svg] => /cannot show --by/,
      %w[shop.pb.gz --base shop.pb.gz -o a.callgrind] => /cannot show a comparison/,
      %w[. --app -o shop.pb.gz] => /both an input and an output/ }.each do |arguments, cause|
      assert_refused rbpf("report", *arguments), 2, cause
    end
    assert_equal ["shop.pb.gz"], Dir.children(scratch)
  end

  def test_one_failing_output_does_not_prevent_the_others
    assert_refused rbpf("report", "shop.pb.gz", "-f", "collapsed", "-o", "/dev/full", "-o", "kept"), 1, /No space/
    assert_equal stacks, File.readlines(scratch("kept"), chomp: true)
  end
end
