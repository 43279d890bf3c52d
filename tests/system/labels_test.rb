# frozen_string_literal: true

require "socket"
require_relative "support/recording"
require_relative "support/redmine"

# Endpoints, jobs and tags.
class LabelsTest < RecordingTest
  CONTEXTS = {
    "Object#apple" => { "endpoint" => "ApplesController#index", "tenant" => "apple" },
    "Object#long" => { "endpoint" => "ApplesController#show", "tenant" => "#{("long " * 20)[0, 64]}…" },
    "Object#pear" => { "endpoint" => "Admin::PearsController#index", "tenant" => "pear" },
    "Object#plum" => { "job" => "PlumJob", "tenant" => "-42" },
    "Object#fig" => { "job" => "FigWorker", "tenant" => "fig" }
  }.freeze
  ENDPOINTS = { "/projects/demo/issues" => "IssuesController#index", "/issues/7" => "IssuesController#show",
                "/projects/demo/issues/gantt" => "GanttsController#show",
                Redmine::ACTIVITY => "ActivitiesController#index" }.freeze

  on Rubies::ALL, "labels switch with the method" do |ruby|
    profile, _, _, err = *record("--tag", "tenant=thread:tenant", "--tag", "shard=fiber:shard", "--tag", "no=thread:shard",
                                 "--", *ruby.command, "--disable-gems", workload("contexts.rb"))
    assert_equal !ruby.since?("3.2"), err.include?("has no Fiber[]")
    CONTEXTS.each do |method, expected|
      expected = expected.merge("shard" => expected["tenant"]) if ruby.since?("3.2")
      seen = profile.select { _1.include?(method) }.map { [_1.labels.except("pid", "tid", "thread"), _1.count] }
      assert_empty seen.map(&:first).reject { _1 <= expected }, method
      assert_operator seen.select { _1.first == expected }.sum(&:last), :>, 0.9 * seen.sum(&:last), method
      assert_operator seen.sum(&:last), :>, 200
    end
  end

  on Rubies::SYSTEM, "a request that was stuck before rbpf came has its labels" do |ruby|
    stuck = File.read(workload("contexts.rb")).sub(/^require.*/, "").sub(/^spin 0.1/, "def spin(_) = (puts; $stdout.flush; sleep)")
    pid = start_ready(*ruby.command, script("stuck.rb", stuck))
    profile = record("-m", "wall", "--tag", "tenant=thread:tenant", "-p", pid, "-d", "300ms", rate: 99).profile
    assert_operator profile.share { CONTEXTS["Object#apple"] <= _1.labels && _1.include?("Object#apple") }, :>, 90
  end

  def test_values_are_read_only_when_asked_for
    refute_includes record("--", SYSTEM_RUBY, workload("contexts.rb")).profile.strings, "apple"
  end

  def test_tags_that_make_no_sense
    { "tenant" => /not a tag/, "a=global:b" => /not a tag/, "a b=thread:c" => /not a tag/, "job=thread:a" => /already/,
      "a=thread:#{"k" * 65}" => /too long/ }.each do |tag, cause|
      assert_refused rbpf("record", "--tag", tag, "--", "true"), 2, cause
    end
  end

  def test_redmines_endpoints_and_the_faults_planted_in_them
    needs Redmine.installed?, "redmine and puma are not installed"
    Redmine.serve(workers: 1, rackup: workload("redmine_planted.ru")) do |server|
      %w[/ /news].each { server.get(_1) }
      profile = server.under_load(connections: 4) { record("-p", server.pid, "-d", 3, "--tag", "path=thread:path", rate: 999).profile }
      requests = profile.select { _1.labels["path"] }
      assert_empty requests.reject { [nil, ENDPOINTS[_1.labels["path"]]].include?(_1.labels["endpoint"]) }.map(&:labels)
      assert_equal ENDPOINTS.values.sort, requests.filter_map { _1.labels["endpoint"] }.uniq.sort
      assert_operator requests.select { _1.labels["endpoint"] }.sum(&:count), :>=, 0.95 * requests.sum(&:count)

      assert_top_finding server, "wall", ["/news", "/projects"], "NewsController#index", "Planted.slow_query"
      assert_top_finding server, "gvl", ["/", "/projects", "/projects"], "WelcomeController#index", "Planted.gvl_hog"
      assert_all_idle server.pid
    end
  end

  def test_jobs_under_sidekiq
    profile = record("--", needs_program("sidekiq"), "-c", 2, "-r", workload("jobs.rb"),
                     rate: 999, env: { "REDIS_URL" => start_redis }).profile
    %w[ResizeWorker InvoiceJob].each do |job|
      assert_operator profile.count { _1.include?("#{job}#perform") }, :>, 300
      assert_operator profile.count { _1.include?("#{job}#perform") && _1.labels["job"] == job }, :>=,
                      0.95 * profile.count { _1.include?("#{job}#perform") }
      assert_empty profile.select { _1.include?("#{job}#perform") }.filter_map { _1.labels["job"] } - [job]
    end
    assert_empty profile.samples.filter_map { _1.labels["job"] } - %w[ResizeWorker InvoiceJob ShutdownWorker]
  end

  def test_a_sidekiq_with_no_jobs_is_idle
    env = { "REDIS_URL" => start_redis }
    pid = start(env, needs_program("sidekiq"), "-c", 3, "-r", script("empty.rb", ""), out: scratch("log"), err: File::NULL)
    eventually("Sidekiq's workers") { Dir["/proc/#{pid}/task/*"].size >= 6 }
    assert_all_idle pid
  end

  private

  # Returns its URL.
  def start_redis
    port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
    start(needs_program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", out: scratch("redis.log"))
    eventually("Redis") { File.read(scratch("redis.log")).include?("Ready to accept") }
    "redis://127.0.0.1:#{port}"
  end

  # The file has every thread, and the summary next to none of their time.
  def assert_all_idle(pid)
    eventually("a summary with no busy thread", seconds: 10) do
      recording = record("-m", "wall", "-p", pid, "-d", 0.3, rate: 99)
      assert_operator recording.profile.total, :>, 1.5e9
      assert_includes recording.out, "Idle threads are hidden"
      Float(recording.out[/([\d.]+) threads\)/, 1]) < 0.3
    end
  end

  def assert_top_finding(server, mode, pages, endpoint, method)
    summary = server.under_load(pages, connections: pages.size) { record("-m", mode, "-p", server.pid, "-d", 2, rate: 99).out }
    assert_includes summary.lines.grep(/Controller#/).first, endpoint, summary
    profile = recorded.profile
    assert_operator profile.total { _1.include?(method) && _1.labels["endpoint"] == endpoint }, :>,
                    0.5 * profile.total { _1.labels["endpoint"] }, summary
  end
end
