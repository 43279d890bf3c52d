# frozen_string_literal: true

require_relative "support/recording"

class AccuracyTest < RecordingTest
  THREE_METHODS = <<~RUBY
    def one; spin 0.001; end
    def two; spin 0.002; end
    def three; spin 0.003; end
    random = Random.new(1)
    150.times { [:one, :two, :three].shuffle(random: random).each { |name| send(name) } }
    puts Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
  RUBY

  on Rubies::ALL, "work split between methods and the total" do |ruby|
    recording = record("--", *ruby.command, *code(THREE_METHODS))
    assert_split recording.profile, { "Object#one" => 100 / 6.0, "Object#two" => 100 / 3.0, "Object#three" => 50 }
    assert_in_epsilon recording.out.to_f, recording.profile.total / 1e9, 0.03
    assert_equal recording.profile.count, recording.stats["samples"]
    assert_equal recording.profile.samples.sum { _1.count * _1.frames.size }, recording.stats["frames"]
  end

  # The two lines lie in different blocks of Ruby's line index.
  on Rubies::PLAIN, "work split between two lines of a long method" do |ruby|
    filler = "  a = a + 1 if a.nil?\n" * 150
    script("long.rb", <<~RUBY)
      def long(a, many, few)
      #{filler}  i = 0; i += 1 while i < many
      #{filler}  i = 0; i += 1 while i < few
      #{filler}end
    RUBY
    profile = record("--", *ruby.command, *code("load 'long.rb'; (n = 3000 + rand(3000); long(1, 3 * n, n)) while thread_time < 1")).profile
    first, second = [152, 303].map { |line| profile.count { _1.frames[0].name == "Object#long" && _1.frames[0].line == line } }
    assert_operator first + second, :>=, 2500
    assert_in_delta 75, 100.0 * first / (first + second), 3
  end

  on Rubies::JITS, "a compiled leaf has no line and its callers have theirs" do |ruby|
    path = script("jit.rb", <<~RUBY)
      def leaf(n)
        n.to_s
        i = 0
        i += 1 while i < n
      end
      def outer
        leaf(100_000)
      end
      finish = thread_time + 0.1
      outer while thread_time < finish
    RUBY
    samples = record("--", *ruby.command, *code("load 'jit.rb'")).profile.select { _1.names.first == "Object#leaf" }
    assert_operator samples.sum(&:count), :>, 100
    # The last pc that compiled code stored is that of line 2, where next to no time goes.
    assert_operator samples.reject { [0, 4].include?(_1.frames[0].line) }.sum(&:count), :<=, 3
    assert_equal [[path, 7]], samples.map { [_1.frames[1].file, _1.frames[1].line] }.uniq
  end

  # Nine times a second is in step with an exact 99 Hz, which would see all of this job or none of it.
  on Rubies::SYSTEM, "a periodic job is not missed" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY), rate: 99).profile
      def now; Process.clock_gettime(Process::CLOCK_MONOTONIC); end
      def job; spin 0.003; end
      start = now
      54.times { |i| sleep [start + i / 9.0 - now, 0].max; job }
    RUBY
    assert_in_delta 16, profile.count { _1.include?("Object#job") }, 12
  end

  on Rubies::SYSTEM, "the highest rate loses nothing of a bursty load" do |ruby|
    recording = record("--", *ruby.command, workload("bursts.rb"), 100, 0.004, 0.015, rate: 10_000)
    assert_equal 0, recording.stats["lost_samples"]
    assert_in_epsilon recording.out.to_f, recording.profile.total / 1e9, 0.05
  end

  on Rubies::SYSTEM, "go tool pprof reads it" do |ruby|
    needs_program "go"
    script("foo.rb", "class Foo\n  def <=>(_other)\n    spin 0.3\n    spin 0.1\n    0\n  end\nend\n[Foo.new, Foo.new].sort\n")
    profile = record("--", ruby.path, "--disable-gems", "-r", workload("spin.rb"), "foo.rb").profile
    pprof = lambda do |*options|
      execute!("go", "tool", "pprof", "-sample_index=samples", *options, "out.pb.gz").tap { assert_empty _1.err }.out
    end
    top = pprof["-top", "-nodefraction=0"]
    ["<main>", "Foo#<=>", "Array#sort"].each do |name|
      assert_match(/ #{profile.count { _1.include?(name) }} +[\d.]+%  #{Regexp.escape(name)}$/, top)
    end
    lines = pprof["-list", "Foo#"].scan(/(\d+) +[34]: +spin/).flatten.map(&:to_f)
    assert_in_delta 0.75, lines[0] / lines.sum, 0.03
    tags = pprof["-tags"]
    assert_match(/thread: Total #{profile.count}\b.*\n.*: ruby/, tags)
    assert_match(/pid: Total #{profile.count}\b.*\n.*: #{profile.samples[0].labels["pid"]}$/, tags)
  end
end
