# frozen_string_literal: true

require_relative "support/recording"

class NeverWrongTest < RecordingTest
  # The numbers that churn.rb put in a sample's names, files and lines.
  def numbers_in(sample)
    sample.frames.flat_map do |frame|
      [*frame.name.scan(/[Cm](\d{4})\b/), *frame.file.scan(/file(\d{4})\.rb/), *(frame.line.to_s if frame.file == "line.rb" && frame.line > 0)].flatten
    end
  end

  def assert_churn_is_named(profile)
    numbered = profile.samples.to_h { [_1, numbers_in(_1)] }.reject { _2.empty? }
    assert_operator numbered.keys.sum(&:count), :>, 300
    assert_empty numbered.reject { |sample, numbers| numbers.uniq == [sample.labels["thread"]] }.keys.first(3)
  end

  on Rubies::PLAIN, "code that comes and goes" do |ruby|
    profile = record("--", *ruby.command, "--disable-gems", workload("churn.rb"), 1, 9000, "compact", rate: 10_000).profile
    assert_churn_is_named profile
  end

  # Stopped again and again, rbpf reads addresses long after they have been reused.
  on Rubies::PLAIN.values_at(0, 2, 7), "code that has gone by the time it is read" do |ruby|
    target = start(*ruby.command, "--disable-gems", workload("churn.rb"), 60, 9000)
    recorder = start_recorder(target)
    40.times { %i[STOP CONT].each { Process.kill(_1, recorder) && let_work(target, 0.02) } }
    finish recorder
    assert_churn_is_named recorded.profile
    assert_operator recorded.stats["unresolved_frames"], :>, 0
  end

  def test_memory_is_bounded_under_churn
    target = start(SYSTEM_RUBY, "--disable-gems", "-e", <<~'RUBY')
      body = "  i += 1 if i.nil?\n" * 400
      10_000_000.times { eval("def run\n i = 0\n#{body} i += 1 while i < 20_000\nend; run", nil, "f" * 3000) }
    RUBY
    recorder = start_recorder(target)
    let_work target, 5
    memory = File.read("/proc/#{recorder}/status")[/RssAnon:\s*(\d+)/, 1].to_i * 1024
    finish recorder
    # Each method that it read has a 3 kB path and 3 kB of lines.
    assert_operator recorded.stats["methods_read"] * 6000, :>, 20e6
    assert_operator memory, :<, 16e6
  end

  CALLS = {
    "round" => %w[a_top b_top],
    "a_top" => %w[a_small a_large a_yield bit_length], "a_yield" => ["block in a_top"], "block in a_top" => %w[a_small], "a_small" => %w[abs],
    "b_top" => %w[b_small b_large b_yield ord], "b_yield" => ["block in b_top"], "block in b_top" => %w[b_large], "b_small" => %w[pred]
  }.flat_map { |caller, callees| callees.map { [caller, _1] } }.freeze

  on Rubies::ALL, "no impossible call" do |ruby|
    profile = record("--", *ruby.command, "--disable-gems", workload("call_graph.rb"), 0.6, rate: 10_000).profile
    calls = profile.samples.flat_map do |sample|
      sample.names.reverse.map { _1.sub(/\w+#/, "") }.drop_while { _1 != "round" }.take_while { !_1.start_with?("(") }.each_cons(2).to_a
    end
    assert_empty calls.uniq - CALLS
    assert_operator calls.uniq.size, :>=, 12
    assert_operator profile.unresolved_percent, :<, 0.1
  end

  DEEP_WORK = "def deep(n); n == 0 ? spin(0.002) : deep(n - 1); end;"

  def test_an_overflow_is_counted_and_later_samples_are_right
    target = start_ready(SYSTEM_RUBY, *code(<<~RUBY))
      #{DEEP_WORK}
      def before; deep(1500); end
      def after; deep(1400); end
      puts; $stdout.flush
      sleep 0.01 until File.exist?("go")
      before until File.exist?("resumed")
      100.times { after }
      File.write("done", "")
      sleep 60
    RUBY
    recorder = start_recorder(target, rate: 999)
    used_before = cpu_time(target)
    Process.kill(:STOP, recorder)
    FileUtils.touch(scratch("go"))
    let_work target, 1
    Process.kill(:CONT, recorder)
    let_work target, 0.2
    FileUtils.touch(scratch("resumed"))
    eventually("the work to end") { File.exist?(scratch("done")) }
    finish recorder

    profile, stats = *recorded
    assert_operator stats["lost_samples"], :>, 500
    assert_equal [stats["lost_samples"]] * 2, [profile.count { _1.names == ["(lost samples)"] }, profile.facts["lost_samples"].to_i]
    assert_includes File.read(scratch("out.log")), "samples were lost"
    assert_in_epsilon cpu_time(target) - used_before, profile.total / 1e9, 0.05
    later = profile.select { _1.include?("Object#after") && _1.include?("Object#spin") }
    assert_operator later.sum(&:count), :>, 150
    assert_equal [1401], later.map { _1.names.count("Object#deep") }.uniq
  end

  def test_a_ruby_that_came_and_went_unseen_is_counted_as_lost
    target = start_ready(SYSTEM_RUBY, *code(<<~RUBY))
      puts; $stdout.flush
      sleep 0.01 until File.exist?("go")
      system("#{SYSTEM_RUBY}", "--disable-gems", "-r#{workload("spin.rb")}", "-e", "spin 0.2")
      sleep 1.6
    RUBY
    recorder = start_recorder(target, rate: 999)
    Process.kill(:STOP, recorder)
    FileUtils.touch(scratch("go"))
    Process.wait(target)
    finish recorder, :CONT
    assert_in_delta 0.2e9, recorded.profile.total { _1.names == ["(lost samples)"] }, 0.03e9
  end

  def test_a_process_whose_fork_was_lost_is_found_again
    target = start_ready(SYSTEM_RUBY, *code(<<~RUBY))
      #{DEEP_WORK}
      def survivor; spin 0.01; end
      puts; $stdout.flush
      sleep 0.01 until File.exist?("go")
      100.times { deep(1500) }
      100.times { deep(1) }
      1200.times { Process.wait(fork { exit! }) }
      fork { File.write("forked", $$); survivor until File.exist?("stop") }
    RUBY
    recorder = start_recorder(target, rate: 499)
    Process.kill(:STOP, recorder)
    FileUtils.touch(scratch("go"))
    Process.wait(target)
    child = eventually("the last fork") { File.size?(scratch("forked")) && File.read(scratch("forked")).to_i }
    Process.kill(:CONT, recorder)
    let_work child, 1.5
    FileUtils.touch(scratch("stop"))
    finish recorder, nil
    assert_operator recorded.stats["lost_process_events"], :>, 0
    assert_operator recorded.profile.total { _1.include?("Object#survivor") }, :>, 1e9
  end
end
