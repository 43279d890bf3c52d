#!/usr/bin/env ruby
# frozen_string_literal: true

# What --native adds, on Redmine.
require_relative "../system/support/profile"
require_relative "../system/support/redmine"
require_relative "support/profilers"

# Microseconds per sample in the kernel and in rbpf, and the whole Cost.
def cost_of(server, rate, warm_up, seconds, *options)
  marks = []
  cost = Profilers.rbpf(server.pid, "-r", rate, *options, warm_up: warm_up, seconds: seconds) { marks << Meter.cpu_time(server.pid) }
  samples = (marks.last - marks.first) * rate / 1.00618
  [cost.bpf * 1e6 / samples, cost.own * 1e6 / samples, cost]
end

def compare(server, rate, warm_up, seconds)
  puts "Redmine at #{rate} Hz, per sample"
  plain, native = server.under_load { [[], ["--native"]].map { cost_of(server, rate, warm_up, seconds, *_1) } }
  { "without" => plain, "with --native" => native }.each do |name, (bpf, own)|
    Bench.report "in the kernel, #{name}", bpf, "µs"
    Bench.report "in user space, #{name}", own, "µs"
  end
  Bench.report "with over without", native.first(2).sum / plain.first(2).sum, at_most: 3
  stats = native.last.stats
  Bench.report "mean depth", stats["frames"].fdiv(stats["samples"])
  Bench.report "unwinds that reach their Ruby frame", 100 - 100.0 * stats["failed_native_unwinds"] / stats["native_unwinds"], "%", at_least: 99
  Bench.report "unwinds that place only the leaf", 100.0 * stats["partial_native_unwinds"] / stats["native_unwinds"], "%"
end

def measure_start_and_memory(server)
  puts "Start and memory, on Redmine at 99 Hz"
  server.under_load do
    delays = Array.new(5) do
      started = Time.now.to_f
      system(*[Paths::RBPF, "record", "-q", "--native", "--timeline", "-p", server.pid, "-d", 0.3, "-o", Bench.scratch("out.pb.gz")].map(&:to_s), exception: true)
      unwound = Profile.new(Bench.scratch("out.pb.gz")).select { !_1.include?("(unknown native code)") }
      unwound.map { _1.labels["timestamp_ns"] }.min / 1e6 - started * 1e3
    end
    Bench.report "from the command to the first unwound sample", Meter.median(delays), "ms", at_most: 500
    plain, native = [[], ["--native"]].map do |options|
      Profilers.rbpf(server.pid, *options, seconds: 4)
    end
    Bench.report "unwind tables in the kernel", native.stats["native_table_bytes"] / 1e6, "MB"
    Bench.report "peak memory added, with symbols and all maps", native.megabytes - plain.megabytes, "MB", at_most: 20
  end
end

Bench.case("redmine99", slow: true) { Redmine.serve { compare(_1, 99, 20, 15) } }
Bench.case("redmine999") { Redmine.serve { compare(_1, 999, 5, 8) } }
Bench.case("start") { Redmine.serve { measure_start_and_memory(_1) } }
