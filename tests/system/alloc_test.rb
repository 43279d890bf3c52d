# frozen_string_literal: true

# Runs alone, since the machine has only so many watchpoints.
require "fiddle"
require_relative "support/agent"
require_relative "support/events"

class AllocTest < EventsTest
  def setup
    super
    skip "alloc mode needs x86-64" unless RUBY_PLATFORM.start_with?("x86_64")
  end

  def objects(profile, method) = profile.total { _1.include?("Object##{method}") }

  # Each layout of the allocator, and each JIT that allocates.
  RUBIES = [*Rubies::ALL.select { ["system", "3.2.2", "3.3.6 YJIT", "3.4.8", "4.0.6 YJIT"].include?(_1.name) },
            Rubies::BUILT.last].freeze

  on RUBIES, "follows objects and not time" do |ruby|
    job, recording = record_job(ruby, "alloc", 700, rate: 499)
    profile = recording.profile
    wasteful, frugal = %w[wasteful frugal].map { objects(profile, _1) }
    assert_in_delta 75, 100.0 * wasteful / (wasteful + frugal), 5
    assert_in_epsilon job.allocated.values.sum, wasteful + frugal, 0.1
    job.allocated.each { |pid, count| assert_in_epsilon count, profile.total { _1.labels["pid"] == pid }, 0.1 }
    in_threads = profile.select { _1.labels["pid"] == job.pid && _1.include?("Object#frugal") }
    assert_equal %w[first second], in_threads.map { _1.labels["thread"] }.uniq.sort
  end

  RARE_AMONG_COMMON = <<~RUBY
    def common = 2000.times { Object.new }
    def rare = [Array.new(7), Array.new(16), Array.new(35), Array.new(70)]
    sleep 0.2
    5000.times { common; rare }
  RUBY

  # Each collection makes a pool take a new page, however little of the last one was used.
  on Rubies::PLAIN.select { %w[3.2.2 3.4.8].include?(_1.name) }, "is not misled by rare sizes" do |ruby|
    profile = record("-m", "alloc", "--", *ruby.command, *code(RARE_AMONG_COMMON), rate: 99).profile
    assert_in_epsilon 10_000_000, objects(profile, "common"), 0.1
    assert_operator profile.share { _1.include?("Object#rare") }, :<, 3
  end

  on Rubies::NEWEST, "watches each Ractor" do |ruby|
    program = <<~RUBY
      def inside = 6_000_000.times { Object.new }
      def outside = 2_000_000.times { Object.new }
      ractor = Ractor.new { sleep 1.3; inside }
      sleep 1.3
      outside
      ractor.join
      sleep 0.3
    RUBY
    profile = record("-m", "alloc", "--", *ruby.command, "-W0", *code(program), rate: 499).profile
    assert_in_epsilon 6_000_000, objects(profile, "inside"), 0.25
    assert_in_epsilon 2_000_000, objects(profile, "outside"), 0.25
  end

  on Rubies::ERAS.first, "refuses an old allocator" do |ruby|
    pid = start_spinner(ruby)
    assert_refused rbpf(*record_options, "-m", "alloc", "-p", pid), 1, /no allocator that rbpf can watch; use Ruby 3.1/
    assert_match(/^no +alloc .*Ruby 3.1 or later/, rbpf!("doctor", "-p", pid).out)
  end

  # As a debugger would hold them.
  def watchpoints(pid, count)
    syscall = Fiddle::Function.new(Fiddle::Handle::DEFAULT["syscall"], [Fiddle::TYPE_LONG, Fiddle::TYPE_VOIDP, *[Fiddle::TYPE_LONG] * 4],
                                   Fiddle::TYPE_INT)
    on_write_in_user_space = [5, 72, 0, 0, 0, 0, 1 << 5, 0, 2, 4096, 8].pack("L2Q5L2Q2")
    Array.new(count) { IO.new(syscall.call(298, on_write_in_user_space, pid, -1, -1, 8)) }
  end

  def test_needs_one_free_watchpoint
    pid = start_ready(*Rubies::SYSTEM.command, *code("puts; $stdout.flush; 100_000.times { 1000.times { Object.new }; sleep 0.001 }"))
    held = watchpoints(pid, 4)
    assert_refused rbpf(*record_options, "-m", "alloc", "-p", pid), 1, /no hardware watchpoint is free/
    held.pop.close
    assert_operator record("-m", "alloc", "-p", pid, "-d", 0.3, rate: 99).profile.share { _1.include?("Class#new") }, :>, 90
  ensure
    held&.each(&:close)
  end
end

class EventsInTheAgentTest < AgentSystemTest
  PROGRAM = <<~RUBY
    def work = (Integer("x") rescue nil) || Process.ppid && 2000.times { Object.new }
    10_000.times { work; sleep 0.005 }
  RUBY

  def test_each_mode_has_its_own_windows
    modes = { "exceptions" => %w[exception ArgumentError], "syscalls" => %w[syscall getppid] }
    modes["alloc"] = %w[role master] if RUBY_PLATFORM.start_with?("x86_64")
    agent = start_agent("-m", modes.keys.join(","), "--syscall", "getppid")
    start_ruby(PROGRAM)
    modes.each do |mode, (key, value)|
      sample = eventually("a sample of #{mode}") do
        windows.select { _1.facts["mode"] == mode }.flat_map(&:samples).find { _1.include?("Object#work") }
      end
      assert_equal ["shop", value], sample.labels.values_at("service_name", key)
    end
    assert_predicate agent.stop, :success?
  end
end
