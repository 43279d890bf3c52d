# frozen_string_literal: true

require_relative "support/checkpoints"
require_relative "support/recording"
require_relative "support/redmine"

class RedmineTest < RecordingTest
  include Checkpoints

  def test_a_rails_cluster_is_recorded_whole_and_exactly
    needs Redmine.installed?, "redmine and puma are not installed"
    options = { workers: 2, rackup: workload("redmine_checkpoint.ru"), env: { "CHECKPOINTS" => scratch("checkpoints") } }
    Redmine.serve(**options) do |server|
      recorder = start_recorder(server.pid, rate: 1999)
      native_recorder = start_recorder(server.pid, "--native", name: "native", rate: 999)
      server.under_load(connections: 4) { sleep 4 }
      finish native_recorder
      server.get("#{Redmine::ACTIVITY}?stop")
      finish recorder
    end

    profile, stats = *recorded
    assert_equal [3, 0, 0], stats.values_at("processes", "lost_samples", "truncated_stacks")
    assert_operator stats["samples"], :>, 2500
    assert_operator profile.unresolved_percent, :<, 0.1
    assert_equal "/usr/share/redmine", profile.facts["app_root"]

    in_requests = profile.select { _1.include?("Rails::Engine#call") }
    assert_equal 2, in_requests.map { _1.labels["pid"] }.uniq.size
    assert_operator in_requests.sum(&:count), :>, 0.9 * profile.count
    # Workers are forked inside the master's <main>, and their threads start in Puma.
    assert_empty profile.samples.map { _1.names.last }.uniq.grep_v(/\A(<main>|block .*in Puma::|block .*in Timeout|\((native|process) )/)
    assert_empty profile.names.grep(/0x\h{8}|\d{9}/)

    stop = stops(profile).fetch(0)
    assert_operator stop.frames.size, :>, 100
    assert_matches_caller stop, Rubies::SYSTEM
    assert_native_frames(*recorded("native").to_a.first(2))
  end

  def assert_native_frames(profile, stats)
    assert_operator stats["native_unwinds"], :>, 600
    assert_operator stats["failed_native_unwinds"] + stats["partial_native_unwinds"], :<=, 0.01 * stats["native_unwinds"]
    assert_operator profile.unresolved_percent, :<, 0.1
    assert_equal "/usr/share/redmine", profile.facts["app_root"]
    in_sqlite = profile.select { |sample| sample.frames.any? { _1.kind.include?("libsqlite3") } }
    assert_includes in_sqlite.flat_map(&:names), "sqlite3_step"
    # The collector frees statements too.
    callers = in_sqlite.reject { _1.include?("(garbage collection)") }.map do |sample|
      sample.frames.drop_while { !_1.kind.include?("libsqlite3") }.find { _1.kind.start_with?("[") }.name
    end
    assert_operator callers.grep(/\ASQLite3::/).size, :>, 0.95 * callers.size
  end
end
