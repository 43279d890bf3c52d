# frozen_string_literal: true

require_relative "support/reporting"

# Makes the pages that browser/report_test.js drives in Chromium.
class HtmlTest < ReportingTest
  def write_deep_page
    middleware = Array.new(297) { "Layer#{_1}#call@/gems/rack-3.0.0/lib/layer.rb@#{_1 + 1}" }
    write_profile("deep.pb.gz", [[[*middleware, "#{SHOW}@3", "#{TOTAL}@2", "Integer#+"], 10]])
    report("deep.pb.gz", "-o", "deep.html")
  end

  def write_hostile_page
    samples = [[[SERVE, "#{HOSTILE}@/shop/#{HOSTILE}.rb@1", "Array#each"], 2, { HOSTILE => HOSTILE }],
               [[SERVE, "constructor@/gems/__proto__-1.0/a.rb@1"], 1, { HOSTILE => "__proto__" }]]
    write_profile("hostile.pb.gz", samples, type: HOSTILE, facts: { "command" => HOSTILE })
    report("hostile.pb.gz", "--hide", "#{Regexp.escape(HOSTILE).gsub("\\ ", " ")}!", "-o", "hostile.html")
  end

  def test_the_page
    needs_browser
    report(write_profile("shop.pb.gz", facts: { "lost_samples" => 7 }), "-o", "shop.html")
    base = SHOP.map { |frames, count, labels| [frames, count == 400 ? 200 : 2 * count, labels] }
    write_profile("base.pb.gz", base, seconds: 20)
    report("shop.pb.gz", "--base", "base.pb.gz", "-o", "diff.html")
    report("shop.pb.gz", "--focus", "nothing", "-o", "empty.html")
    write_deep_page
    write_hostile_page
    result = execute({ "HOSTILE" => HOSTILE }, "node", "--test-reporter=tap", "#{__dir__}/browser/report_test.js")
    assert_equal 0, result.status, result.out + result.err
    assert_match(/^# pass [1-9]/, result.out)
  end
end
