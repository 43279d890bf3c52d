# frozen_string_literal: true

require_relative "support/redmine"
require_relative "support/reporting"

# From a recording of unmodified Redmine to the line that needs fixing.
class ReportRedmineTest < ReportingTest
  OUTPUTS = %w[a.pb.gz a.html a.svg a.folded a.speedscope.json a.firefox.json a.callgrind].freeze

  def test_the_summary_finds_the_n_plus_one_query_of_the_activity_page
    needs(Process.euid.zero?, "BPF needs root")
    needs(Redmine.installed?, "redmine, redmine-sqlite and puma are not installed")
    summary = Redmine.serve do |server|
      server.under_load([Redmine::ACTIVITY]) do
        rbpf!("record", "-p", server.pid, "-r", 499, "-d", 4, "--timeline", *OUTPUTS.flat_map { ["-o", _1] }).out
      end
    end
    assert_operator summary.lines.size, :<=, 24
    assert_operator summary.lines.map { _1.chomp.size }.max, :<=, 120
    endpoints, lines = cells(summary).slice_before { _1.first == "share" }.drop(1)
    assert_match %r{\AActivitiesController#index app/models/journal\.rb:139 }, endpoints[1].drop(2).join(" ")
    assert_includes lines[1, 2].map { _1.drop(2) }, ["app/models/journal.rb:139", "Journal#project", "ORM"]
    assert_match(/^By category: ORM /, summary)
    ["views", "GC", "database driver", "application", "other gems"].each { assert_match(/ #{_1} [\d.]+%/, summary) }

    assert_equal summary, report("a.pb.gz")
    assert_match(/% .* 139 +journalized\.respond_to\?\(:project\)/, report("a.pb.gz", "--annotate", "Journal#project"))
    assert_totals_agree(Profile.new(scratch("a.pb.gz")))
  end

  def assert_totals_agree(profile)
    speedscope, firefox = %w[speedscope firefox].map { JSON.parse(File.read(scratch("a.#{_1}.json"))) }
    assert_equal profile.count, File.readlines(scratch("a.folded")).sum { Integer(_1[/\d+$/]) }
    assert_equal profile.count, firefox["threads"].sum { _1["samples"]["weight"].sum }
    assert_equal profile.total, speedscope["profiles"].sum { _1["weights"].sum }
    own_costs = File.read(scratch("a.callgrind")).gsub(/^calls=.*\n.*\n/, "").scan(/^\d+ (\d+)$/)
    assert_equal profile.total, own_costs.sum { Integer(_1[0]) }
    %w[a.svg a.html].each { assert_includes File.read(scratch(_1)).delete(","), " in #{profile.count} samples" }
  end
end
