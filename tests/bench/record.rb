#!/usr/bin/env ruby
# frozen_string_literal: true

# What `rbpf record` costs, beside rbspy, stackprof and an empty program.
require_relative "../system/support/profile"
require_relative "../system/support/redmine"
require_relative "support/profilers"

def report(...) = Bench.report(...)

def rbpf_command(rate, *arguments)
  [Paths::RBPF, "record", "-q", "-r", rate, "-o", Bench.scratch("out.pb.gz"), "--stats", Bench.scratch("stats.json"), *arguments]
    .map(&:to_s)
end

def stats = JSON.parse(File.read(Bench.scratch("stats.json")))
def profile = Profile.new(Bench.scratch("out.pb.gz"))

def with_rbpf(target, rate, *arguments)
  pid = spawn(*rbpf_command(rate, "-p", target, *arguments))
  yield pid
ensure
  Process.kill(:INT, pid)
  Process.wait(pid)
end

def compare_on_redmine(server, rate, warm_up, seconds)
  puts "Redmine at #{rate} Hz, per sample"
  cost, rbspy = server.under_load do
    [Profilers.rbpf(server.pid, "-r", rate, warm_up: warm_up, seconds: seconds), Profilers.rbspy(server.pid, rate, 8)]
  end
  bpf, own = cost.per_sample(rate)
  report "mean depth", cost.mean_depth
  report "rbspy --nonblocking", rbspy, "µs"
  report "rbpf in the kernel", bpf, "µs", at_most: rbspy / 200
  report "rbpf in the kernel and in user space", bpf + own, "µs", at_most: rbspy / 100
end

def compare_stalls(seconds = 1, rounds = 9)
  puts "A spinning stack 126 frames deep at 999 Hz, per sample"
  IO.popen([Paths::SYSTEM_RUBY, "#{Paths::WORKLOADS}/stall_meter.rb"], "r+") do |target|
    stall = lambda do |profiler = ""|
      target.puts "#{seconds} #{profiler}"
      Integer(target.gets) / 1e3
    end
    with_own_cpu = lambda do |pid|
      sleep 0.3
      stall.call
      before = Meter.cpu_time(pid)
      stall.call + (Meter.cpu_time(pid) - before) * 1e6
    end
    results = Array.new(rounds) do
      [stall.call, Meter.with_floor(Profilers.period_ns(999), &stall), stall.call("stackprof"), with_rbpf(target.pid, 999, &with_own_cpu)]
    end
    idle, floor, stackprof, rbpf = results.transpose.map { Meter.median(_1) / (seconds * 1e9 / Profilers.period_ns(999)) }
    report "the floor's stall", floor - idle, "µs"
    report "stackprof above the floor", stackprof - floor, "µs"
    report "rbpf above the floor, its own CPU included", rbpf - floor, "µs", at_most: (stackprof - floor) / 2
  end
end

def measure_start_and_memory(server)
  puts "Start and memory, on Redmine at 99 Hz"
  server.under_load do
    report "from the command to the first sample", Profilers.start_delay(server.pid, seconds: 0.5, &:samples), "ms", at_most: 150

    pid = spawn(*(rbpf_command(99, "-p", server.pid, "-d", 30) - ["-q"]), %i[out err] => File::NULL)
    sleep 1
    maps = Meter.bpf_map_bytes(pid)
    resident = 0
    (resident = [resident, Meter.peak_resident_bytes(pid)].max) && sleep(0.002) until Process.wait(pid, Process::WNOHANG)
    report "BPF maps", maps / 1e6, "MB"
    report "peak memory in 30 s, with the maps", (resident + maps) / 1e6, "MB", at_most: 30
  end
end

def report_loss(what, cpu_time)
  report "#{what}: samples", stats["samples"]
  report "#{what}: lost", stats["lost_samples"], at_most: 0
  report "#{what}: total off the CPU time by", (profile.total / 1e7 / cpu_time - 100).abs, "%", at_most: 3
  report "#{what}: the rate fell by", 10_000 - stats["rate_hz"], "Hz", at_most: 0
end

def measure_loss(server)
  puts "10,000 Hz"
  used = with_rbpf(server.pid, 10_000) do
    sleep 0.5
    before = Meter.cpu_time(server.pid)
    server.under_load { sleep 5 }
    Meter.cpu_time(server.pid) - before
  end
  report_loss "Redmine", used
  bursts = [Paths::SYSTEM_RUBY, "#{Paths::WORKLOADS}/bursts.rb", 200, 0.004, 0.03]
  report_loss "bursts", IO.popen(rbpf_command(10_000, "--", *bursts), &:read).to_f
end

Bench.case("redmine99", slow: true) { Redmine.serve { compare_on_redmine(_1, 99, 80, 25) } }
Bench.case("redmine999") { Redmine.serve { compare_on_redmine(_1, 999, 8, 10) } }
Bench.case("stall") { compare_stalls }
Bench.case("start") { Redmine.serve { measure_start_and_memory(_1) } }
Bench.case("loss") { Redmine.serve { measure_loss(_1) } }
