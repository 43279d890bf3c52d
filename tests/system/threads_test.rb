# frozen_string_literal: true

require_relative "support/recording"

class ThreadsTest < RecordingTest
  def threads_in(profile, name) = profile.select { _1.include?(name) }.map { _1.labels["thread"] }.uniq

  THREE_THREADS = <<~RUBY
    def one; spin 0.1; end
    def two; spin 0.2; end
    def three; spin 0.3; end
    %w[one two three].map { |name| Thread.new { Thread.current.name = "a long name for \#{name}"; send(name) } }.each(&:join)
  RUBY

  on Rubies::PLAIN, "samples go to the thread that ran" do |ruby|
    profile = record("--", *ruby.command, *code(THREE_THREADS)).profile
    assert_split profile, { "Object#one" => 100 / 6.0, "Object#two" => 100 / 3.0, "Object#three" => 50 }
    %w[one two three].each { assert_equal ["a long name for #{_1}"], threads_in(profile, "Object##{_1}") }
  end

  on Rubies::ERAS, "a C method that runs without the GVL" do |ruby|
    recording = record("--", *ruby.command, *code(<<~RUBY))
      require "zlib"
      DATA = Random.new(1).bytes(2_000_000)
      def squeeze; Zlib.deflate(DATA) while thread_time < 0.4; puts thread_time; end
      def litter; [Array.new(1000) { "x" * 30 }] while thread_time < 0.4; puts thread_time; end
      %w[squeeze litter].map { |name| Thread.new { Thread.current.name = name; send(name) } }.each(&:join)
    RUBY
    profile = recording.profile
    assert_equal [%w[squeeze], %w[litter]], %w[Zlib.deflate Object#litter].map { threads_in(profile, _1) }
    assert_in_epsilon recording.out.split.sum(&:to_f), profile.total { _1.include?("Object#squeeze") || _1.include?("Object#litter") } / 1e9, 0.05
    squeezing = profile.select { _1.include?("Zlib.deflate") }
    assert_operator squeezing.sum(&:amount), :>, 0.37e9
    # The other thread collects for much of that time.
    assert_operator squeezing.select { _1.include?("(garbage collection)") }.sum(&:amount), :<, 0.03e9
  end

  on Rubies::PLAIN.select { _1.since?("3.1") }, "parallel Ractors" do |ruby|
    profile = record("--", *ruby.command, "-W0", *code(<<~RUBY)).profile
      def count(n); i = 0; i += 1 while i < n; end
      def light; start = thread_time; count(10_000) while thread_time - start < 0.15; end
      def heavy; start = thread_time; count(10_000) while thread_time - start < 0.45; end
      [Ractor.new { light }, Ractor.new { heavy }].each { |ractor| ractor.respond_to?(:join) ? ractor.join : ractor.take }
    RUBY
    assert_split profile, { "Object#light" => 25, "Object#heavy" => 75 }
    assert_empty profile.select { _1.include?("Object#light") && _1.include?("Object#heavy") }
  end

  # These threads share native ones, so the truth is what each measures between switches.
  on Rubies::PLAIN.select { _1.since?("3.3") }, "M:N threads" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY), env: { "RUBY_MN_THREADS" => "1" }).profile
      def light; spin 0.0005; end
      def heavy; spin 0.0015; end
      (%w[light heavy] * 10).map { |name| Thread.new { Thread.current.name = name; 35.times { send(name); sleep 0.001 } } }.each(&:join)
    RUBY
    assert_split profile, { "Object#light" => 25, "Object#heavy" => 75 }
    %w[light heavy].each { assert_equal [_1], threads_in(profile, "Object##{_1}") }
    assert_operator profile.select { _1.include?("Object#spin") }.map { _1.labels["tid"] }.uniq.size, :<, 20
  end

  on Rubies::ERAS, "threads that live 2 ms get their share" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY), rate: 499).profile
      def brief; spin 0.002; end
      def lasting; spin 0.1; end
      13.times { lasting; 150.times { Thread.new { brief }.join } }
    RUBY
    assert_split profile, { "Object#lasting" => 25, "Object#brief" => 75 }
    assert_operator profile.unresolved_percent, :<, 1
  end

  on Rubies::PLAIN, "a fiber is shown under the stack that resumed it" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY)).profile
      def inner; spin 0.02; end
      def middle; Fiber.new { inner }.resume; end
      def first(fiber); fiber.resume; end
      def second(fiber); fiber.resume; end
      fiber = Fiber.new { middle; Fiber.yield; inner }
      first(fiber)
      second(fiber)
    RUBY
    expected = [
      ["<main>", "Object#first", "Fiber#resume", "block in <main>", "Object#middle", "Fiber#resume", "block in Object#middle"],
      ["<main>", "Object#second", "Fiber#resume", "block in <main>"]
    ]
    assert_equal expected, profile.select { _1.include?("Object#inner") }.map { |s| s.names.reverse.take_while { _1 != "Object#inner" } }.uniq.sort
  end

  DEEP = <<~RUBY
    def through_c(n); n.zero? ? spin(0.05) : [1].each_index { through_c(n - 1) }; end
    def plain(n); n == 0 ? spin(0.05) : plain(n - 1); end
    def root(name, depth); send(name, depth); end
  RUBY

  def deep_callers(ruby, call, *options)
    recording = record(*options, "--", *ruby.command, *code("#{DEEP}#{call}"), rate: 999, env: { "RUBY_THREAD_VM_STACK_SIZE" => "8000000" })
    stacks = recording.profile.select { _1.include?("Object#spin") }.map { |s| s.names.reverse.take_while { _1 != "Object#spin" } }
    refute_empty stacks
    [stacks.uniq, recording.stats]
  end

  on Rubies::PLAIN, "300 levels through C methods" do |ruby|
    level = ["Object#through_c", "Array#each_index", "block in Object#through_c"]
    stacks, stats = deep_callers(ruby, "root(:through_c, 300)")
    assert_equal [["<main>", "Object#root", *(level * 300), "Object#through_c"]], stacks
    assert_equal 0, stats["truncated_stacks"]
  end

  on Rubies::ERAS, "10,000 levels keep both ends" do |ruby|
    stacks, stats = deep_callers(ruby, "root(:plain, 10_000)")
    stacks.each do |names|
      assert_equal ["<main>", "Object#root", "Object#plain", "(truncated)", "Object#plain"], names.chunk(&:itself).map(&:first)
      assert_in_delta 2048, names.size, 4
    end
    assert_operator stats["truncated_stacks"], :>=, 10
    assert_equal [["<main>", "Object#root", *["Object#plain"] * 10_001]], deep_callers(ruby, "root(:plain, 10_000)", "--max-depth", 16_384).first
  end
end
