# frozen_string_literal: true

# Usage: sudo ruby tests/bench/report.rb [--only record|files|merged|html] [--limit SECONDS] [HOURS...]
#
# Merges and summarizes hours' worth of Redmine samples (1 and 10 by default) with `rbpf report` and with
# `go tool pprof -top`, and times the first drawing of the HTML report. The recordings are made once, and kept.
# With --limit, pprof is stopped after that long, and its figures are lower bounds.

require "json"
require "open3"
require "optparse"
require_relative "../system/support/redmine"

SAMPLES_AN_HOUR = 99 * 3600
RECORDINGS = "#{Paths::CACHE}/report-bench"
TIMED_OUT = 124
Cost = Struct.new(:seconds, :cpu_seconds, :megabytes)

def run(*command)
  output, status = Open3.capture2e(*command)
  [0, TIMED_OUT].include?(status.exitstatus) ? output : abort("#{command.first(4).join(" ")} failed:\n#{output}")
end

# Each file's name has its number of samples.
def samples_in(file) = Integer(file[/-(\d+)\.pb\.gz\z/, 1])
def recordings = Dir["#{RECORDINGS}/*.pb.gz"]

# A hundred times the usual rate gives a minute's worth of real samples in 0.6 s.
def record(hours)
  enough = -> { recordings.sum { samples_in(_1) } >= hours * SAMPLES_AN_HOUR }
  return if enough.call

  FileUtils.mkdir_p(RECORDINGS)
  Redmine.serve do |server|
    server.under_load(connections: 2) do
      until enough.call
        stats = run(Paths::RBPF, "record", "-q", "-p", server.pid.to_s, "-r", "9900", "-d", "0.6", "-f", "pprof",
                    "-o", "#{RECORDINGS}/next", "--stats", "-")
        samples = JSON.parse(stats[/\{.*\}/m]).fetch("samples")
        File.rename("#{RECORDINGS}/next", format("%s/%05d-%d.pb.gz", RECORDINGS, recordings.size, samples))
      end
    end
  end
end

def files_of(hours)
  samples = 0
  recordings.take_while { (samples += samples_in(_1)) - samples_in(_1) < hours * SAMPLES_AN_HOUR }
end

def measure(*command)
  seconds, user, system, kilobytes = run("/usr/bin/time", "-f", "%e %U %S %M", *command).lines.last.split.map(&:to_f)
  Cost.new(seconds, user + system, kilobytes / 1024)
end

def compare(title, files, limit)
  ours = Array.new(3) { measure(Paths::RBPF, "report", *files) }.sort_by(&:seconds)[1]
  theirs = measure("timeout", limit.to_s, "#{run("go", "env", "GOTOOLDIR").chomp}/pprof", "-top", *files)
  puts format("%-22s rbpf %6.2f s (CPU %6.2f) %5.0f MB   pprof %6.2f s (CPU %6.2f) %5.0f MB   %5.1f times faster, " \
              "1/%.1f of the memory%s",
              title, *ours, *theirs, theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes,
              limit.positive? && theirs.seconds >= limit ? " at least: pprof was stopped" : "")
end

def time_html(profile, page)
  cost = measure(Paths::RBPF, "report", profile, "-o", page)
  puts format("  HTML: %.1f MB, written in %.2f s; %s", File.size(page) / 1e6, cost.seconds,
              run("node", "#{__dir__}/report_page.js", page))
end

$stdout.sync = true
only, limit = ARGV.getopts("", "only:", "limit:0").values_at("only", "limit")
wanted = ->(part) { only.nil? || only == part }
sizes = ARGV.empty? ? [1, 10] : ARGV.map { Integer(_1) }
record(sizes.max)
exit if only == "record"

sizes.each do |hours|
  files = files_of(hours)
  Dir.mktmpdir("rbpf-bench") do |directory|
    merged = "#{directory}/merged.pb.gz"
    run(Paths::RBPF, "report", *files, "-o", merged)
    puts "#{hours} h: #{files.sum { samples_in(_1) }} samples"
    compare("  #{files.size} files", files, Integer(limit)) if wanted["files"]
    compare("  merged into one", [merged], Integer(limit)) if wanted["merged"]
    time_html(merged, "#{directory}/report.html") if wanted["html"]
  end
end
