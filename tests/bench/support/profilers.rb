# frozen_string_literal: true

require "json"
require_relative "../../system/support/profile"
require_relative "bench"

# What each profiler costs on a process that is running.
module Profilers
  RBSPY = "#{Paths::CACHE}/conda/rbspy/bin/rbspy"
  EVENT_MODES = %w[alloc exceptions syscalls].freeze
  MODES = (%w[cpu wall gvl] + EVENT_MODES).freeze
  # Each mode, and CPU mode with native frames.
  VARIANTS = [*MODES.map { ["-m", _1] }, ["--native"]].freeze

  # Seconds of CPU time. `bpf`, `own` and the target's `work` are those of the `seconds` after the warm-up, and `total`
  # is rbpf's from its start to its exit, with BPF's.
  Cost = Struct.new(:start, :bpf, :own, :work, :total, :seconds, :megabytes, :stats) do
    def share_of_core = 100 * (bpf + own) / seconds
    def mean_depth = stats["frames"].fdiv(stats["samples"])
    def unresolved_percent = 100.0 * stats["unresolved_frames"] / [stats["frames"], 1].max

    # Microseconds in the kernel and in rbpf.
    def per_sample(rate) = [bpf, own].map { _1 * 1e6 / (work * 1e9 / Profilers.period_ns(rate)) }
  end

  module_function

  def period_ns(rate) = (1.00618e9 / rate).to_i

  def rbpf(target, *options, seconds:, warm_up: 0)
    command = [Paths::RBPF, "record", "-p", target, "-o", Bench.scratch("out.pb.gz"), "--stats", Bench.scratch("stats"), *options]
    cost = Cost.new
    Meter.timing_bpf do
      Bench.running(*command, err: %i[child out]) do |pid, log|
        await(log, "recording process")
        cost.start = Meter.cpu_time(pid)
        sleep warm_up
        cost.bpf, cost.own, cost.work, cost.seconds = Bench.growth(seconds) do
          [Meter.bpf_time(pid), Meter.cpu_time(pid), Meter.cpu_time(target), Meter.now]
        end
        finish(pid, log, cost)
      end
    end
    cost.tap { _1.stats = JSON.parse(File.read(Bench.scratch("stats"))) }
  end

  # Milliseconds from the command to the first of the samples that the block picks from its profile.
  def start_delay(target, *options, seconds:)
    file = Bench.scratch("out.pb.gz")
    delays = Array.new(5) do
      started = Time.now.to_f
      system(*[Paths::RBPF, "record", "-q", "--timeline", "-p", target, "-d", seconds, "-o", file, *options].map(&:to_s), exception: true)
      yield(Profile.new(file)).map { _1.labels["timestamp_ns"] }.min / 1e6 - started * 1e3
    end
    Meter.median(delays)
  end

  def await(log, text)
    lines = []
    log.each_line.any? { (lines << _1).last.include?(text) } || raise(lines.join)
  end

  # Until it is reaped, a process that has ended still tells its CPU time, but not its memory.
  def finish(pid, log, cost)
    bpf, maps = Meter.bpf_time(pid), Meter.bpf_map_bytes(pid)
    resident = Meter.peak_resident_bytes(pid)
    Process.kill(:INT, pid)
    reader = Thread.new { log.read }
    resident = [resident, Meter.peak_resident_bytes(pid)].max until reader.join(0.002)
    raise reader.value unless reader.value.include?("wrote")

    cost.total = bpf + Meter.cpu_time(pid)
    cost.megabytes = (resident + maps) / 1e6
  end

  # Microseconds per sample. rbspy falls behind at high rates, so this counts the samples that it wrote.
  def rbspy(target, rate, seconds, *options)
    file = Bench.scratch("rbspy.txt")
    pid = spawn(RBSPY, "record", "--nonblocking", "--silent", "--pid", target.to_s, "--rate", rate.to_s, "--format",
                "collapsed", "--file", file, "--raw-file", Bench.scratch("rbspy.gz"), *options, %i[out err] => File::NULL)
    started = Meter.now
    sleep 0.5
    used, elapsed = Bench.growth(seconds) { [Meter.cpu_time(pid), Meter.now] }
    share = elapsed / (Meter.now - started)
    Process.kill(:INT, pid)
    raise "rbspy failed" unless Process.wait2(pid).last.success?

    used * 1e6 / (File.foreach(file).sum { _1[/\d+$/].to_i } * share)
  end
end
