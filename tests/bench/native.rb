#!/usr/bin/env ruby
# frozen_string_literal: true

# What --native adds, on Redmine.
require_relative "../system/support/redmine"
require_relative "support/profilers"

def compare(server, rate, warm_up, seconds)
  puts "Redmine at #{rate} Hz, per sample"
  plain, native = server.under_load do
    [[], ["--native"]].map { Profilers.rbpf(server.pid, "-r", rate, *_1, warm_up: warm_up, seconds: seconds) }
  end
  { "without" => plain, "with --native" => native }.each do |name, cost|
    bpf, own = cost.per_sample(rate)
    Bench.report "in the kernel, #{name}", bpf, "µs"
    Bench.report "in user space, #{name}", own, "µs"
  end
  Bench.report "with over without", native.per_sample(rate).sum / plain.per_sample(rate).sum, at_most: 3
  stats = native.stats
  Bench.report "mean depth", native.mean_depth
  Bench.report "unwinds that reach their Ruby frame", 100 - 100.0 * stats["failed_native_unwinds"] / stats["native_unwinds"], "%", at_least: 99
  Bench.report "unwinds that place only the leaf", 100.0 * stats["partial_native_unwinds"] / stats["native_unwinds"], "%"
end

def measure_start_and_memory(server)
  puts "Start and memory, on Redmine at 99 Hz"
  server.under_load do
    delay = Profilers.start_delay(server.pid, "--native", seconds: 0.3) do |profile|
      profile.select { !_1.include?("(unknown native code)") }
    end
    Bench.report "from the command to the first unwound sample", delay, "ms", at_most: 500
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
