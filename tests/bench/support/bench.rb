# frozen_string_literal: true

require "fileutils"
require "open3"
require "tmpdir"
require_relative "../../system/support/paths"
require_relative "meter"

# What every benchmark shares. A file declares its cases, and those named in its arguments run when it has been read.
module Bench
  # Ten times the work may cost 14 times as much, for caches and noise. Linear is 1 and quadratic 2.
  LINEAR = 1.15
  Cost = Struct.new(:seconds, :cpu_seconds, :megabytes, :output)

  @cases = {}
  @scratch = Dir.mktmpdir("rbpf-bench")

  class << self
    # A slow case takes minutes, and runs only if it is named or with `scripts/bench --all`.
    def case(name, slow: false, &body) = @cases[name] = [slow, body]

    def scratch(name) = File.join(@scratch, name)

    # scripts/bench ranks the figures that have a target. A line that is not indented is the title of those below it.
    def report(what, value, unit = "", at_most: nil, at_least: nil)
      is_met = at_most ? value <= at_most : at_least && value >= at_least
      target = at_most ? format("at most %.4g", at_most) : at_least && format("at least %.4g", at_least)
      puts format("  %-46s %9.4g %-3s %s", what, value, unit, target && "#{is_met ? "met" : "MISSED"} (#{target})").rstrip
    end

    # `costs` is a cost for each size. The power is taken between the two largest, where fixed costs hide least.
    def report_growth(what, costs)
      (small, before), (large, after) = costs.sort.last(2)
      report "#{what} grows with the power", Math.log(after.fdiv(before)) / Math.log(large.fdiv(small)), at_most: LINEAR
    end

    # Runs a command to its end.
    def measure(*command, accept: [0])
      before = Process.times
      started = Meter.now
      output, status = Open3.capture2e("/usr/bin/time", "-f", "%M", "-o", scratch("peak"), *command.map(&:to_s))
      raise "#{command.first(6).join(" ")} failed:\n#{output}" unless accept.include?(status.exitstatus)

      used = Process.times.then { _1.cutime + _1.cstime - before.cutime - before.cstime }
      Cost.new(Meter.now - started, used, File.readlines(scratch("peak")).last.to_i * 1024 / 1e6, output)
    end

    # How much each of the block's readings grows in that time.
    def growth(seconds)
      before = yield
      sleep seconds
      yield.zip(before).map { |late, early| late - early }
    end

    # Yields the pid and the output of a command, which then ends with all that it started.
    def running(*command, **options)
      reader, writer = IO.pipe
      pid = spawn(*command.map { _1.is_a?(Hash) ? _1 : _1.to_s }, out: writer, pgroup: true, **options)
      writer.close
      yield pid, reader
    ensure
      Process.kill(:KILL, -pid) && Process.wait(pid) if pid
      reader.close
    end

    def run
      unknown = ARGV.grep_v(/=/) - @cases.keys
      abort "there is no case #{unknown.join(", ")}; there are #{@cases.keys.join(", ")}" unless unknown.empty?
      names = ARGV & @cases.keys
      names = @cases.reject { |_, (slow)| slow && !ENV["RBPF_BENCH_ALL"] }.keys if names.empty?
      exit names.map { attempt(&@cases[_1].last) }.all? && !@has_failed
    end

    # A part that fails leaves the others to run, and makes the benchmark fail at its end.
    def attempt
      yield
      true
    rescue StandardError => e
      puts "  FAILED: #{e.message.strip} (#{e.backtrace.first})"
      @has_failed = true
      false
    end
  end

  $stdout.sync = true
  owner = Process.pid
  at_exit do
    run unless $! || @cases.empty? || Process.pid != owner
  ensure
    FileUtils.rm_rf(@scratch) if Process.pid == owner
  end
end
