# frozen_string_literal: true

# Usage: sudo ruby tests/bench/snapshot.rb [RUBY...]
#
# Times `rbpf snapshot`, from its start to its exit, on 200 threads that are each 100 frames deep in 500 methods: with
# all of them blocked, with one more that computes, and from a core dump if the kernel writes those here.

require "json"
require "tmpdir"
require_relative "../system/support/paths"
require_relative "support/meter"

RUNS = 15
WORKLOAD = <<~'RUBY'
  class Layers
    500.times { |i| class_eval "def layer#{i}(left, &block); left.zero? ? block.call : layer#{(i + 1) % 500}(left - 1, &block); end" }
  end
  threads = Array.new(200) { |i| Thread.new { Layers.new.send("layer#{i * 2}", 96) { sleep } } }
  sleep 0.01 until threads.all?(&:stop?)
  puts
  $stdout.flush
  $stdin.gets
  Layers.new.layer0(96) { 2_000_000_000.times {} }
RUBY

def time(title, *arguments)
  times = Array.new(RUNS) do
    start = Meter.now
    output = IO.popen([Paths::RBPF, "snapshot", "--json", *arguments], &:read)
    elapsed = Meter.now - start
    threads = JSON.parse(output)["processes"][0]["threads"]
    abort "#{title}: the snapshot is not whole" if threads.count { _1["frames"].size >= 100 } < 200 || output.match?(/unresolved|"approximate":true/)
    elapsed * 1000
  end
  puts format("  %-14s median %5.1f ms, slowest %5.1f ms", title, Meter.median(times), times.max)
end

(ARGV.empty? ? [Paths::SYSTEM_RUBY] : ARGV).each do |ruby|
  Dir.mktmpdir("rbpf-bench") do |directory|
    puts `#{ruby} -v`
    IO.popen([ruby, "-e", WORKLOAD], "r+", chdir: directory, rlimit_core: Process::RLIM_INFINITY) do |target|
      target.gets
      time("all blocked", "-p", target.pid.to_s)
      target.puts
      time("one running", "-p", target.pid.to_s)
    ensure
      Process.kill(:XCPU, target.pid)
    end
    Dir["#{directory}/core*"].each { time("core dump", "--core", _1) }
  end
end
