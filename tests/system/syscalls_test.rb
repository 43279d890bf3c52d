# frozen_string_literal: true

require_relative "support/events"

class SyscallsTest < EventsTest
  def calls(job, profile)
    counts(profile) do |sample|
      method = (sample.names & %w[Object#write_out Object#read_in]).first
      name = sample.labels["syscall"]
      [sample.labels["pid"] == job.pid ? sample.labels["thread"] : "fork", name, method] if name.match?(/\Ap(read|write)/)
    end
  end

  def expected(size)
    { "first" => [3, 1], "second" => [1, 3], "fork" => [3, 1] }.flat_map do |thread, (writes, reads)|
      [[[thread, "pwrite64", "Object#write_out"], writes * size], [[thread, "pread64", "Object#read_in"], reads * size]]
    end.to_h
  end

  on Rubies::ERAS, "counts each thread's calls exactly" do |ruby|
    job, recording = record_job(ruby, "syscalls", 100)
    assert_counts expected(100), calls(job, recording.profile)
    assert_includes recording.profile.samples.map { _1.labels["syscall"] }, "openat"
    assert_equal [0, 0], recording.stats.values_at("unwalked_events", "lost_samples")
  end

  on Rubies::NEWEST, "samples a storm of the calls that were named" do |ruby|
    job, recording = record_job(ruby, "syscalls", 20_000, "--syscall", "pread64,pwrite64")
    assert_counts expected(20_000), calls(job, recording.profile), within: 0.05
    assert_equal %w[pread64 pwrite64], recording.profile.samples.map { _1.labels["syscall"] }.uniq.sort
    assert_operator recording.stats["unwalked_events"], :>, 150_000
    assert_match(/too many syscalls .* sampled/, recording.err)
  end

  SLOW_AMONG_QUICK = <<~RUBY
    require "io/nonblock"
    def quick(file) = 20_000.times { file.sysread(1) }
    def slow(pipe) = pipe.sysread(1)
    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    zero = File.open("/dev/zero")
    sleep 0.3
    puts Array.new(5) {
      quick(zero)
      IO.popen(["sh", "-c", "sleep 0.1; echo"]) { |pipe| before = now; slow(pipe); now - before }
    }.sum
  RUBY

  def test_times_a_slow_call_among_quick_ones
    recording = record("-m", "syscalls", "--", Rubies::SYSTEM.path, "-e", SLOW_AMONG_QUICK, rate: 99)
    waited = recording.profile.total { _1.include?("Object#slow") } / 1e9
    assert_in_epsilon recording.out.to_f, waited, 0.1
    assert_in_epsilon 100_000, recording.profile.count { _1.include?("Object#quick") && _1.labels["syscall"] == "read" }, 0.05
  end

  def test_refuses_unknown_names_and_other_modes
    assert_refused rbpf("record", "--syscall", "read,opn", "--", "true"), 2, /no system call 'opn'/
    assert_refused rbpf("record", "-m", "cpu", "--syscall", "read", "--", "true"), 2, /does not apply to cpu mode/
  end
end
