# frozen_string_literal: true

# Merges and summarizes hours' worth of Redmine samples with `rbpf report` and with `go tool pprof -top`, and times the
# first drawing of the HTML report. The recordings are made once, and kept.
require "json"
require_relative "support/pprof"
require_relative "../system/support/redmine"

SAMPLES_AN_HOUR = 99 * 3600
RECORDINGS = "#{Paths::CACHE}/report-bench"

def run(*command) = Bench.measure(*command).output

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

def compare(title, files)
  puts title
  compare_with_pprof(Array.new(3) { Bench.measure(Paths::RBPF, "report", *files) }.sort_by(&:seconds)[1], files, limit: 70)
end

def time_html(profile, at_most)
  page = Bench.scratch("report.html")
  Bench.report "HTML: written in", Bench.measure(Paths::RBPF, "report", profile, "-o", page).seconds, "s"
  Bench.report "HTML: size", File.size(page) / 1e6, "MB"
  drawing = run("node", "#{__dir__}/report_page.js", page)
  Bench.report "HTML: drawn in", drawing[/drawn in (\d+)/, 1].to_i, "ms", at_most: at_most
  puts "  #{drawing[/then, .*/]}"
end

def measure(hours, drawn_in: nil)
  record(hours)
  files = files_of(hours)
  merged = Bench.scratch("merged.pb.gz")
  run(Paths::RBPF, "report", *files, "-o", merged)
  compare("#{hours} h of Redmine, #{files.sum { samples_in(_1) }} samples in #{files.size} files", files)
  compare("#{hours} h of Redmine in one file", [merged])
  time_html(merged, drawn_in)
end

Bench.case("hour") { measure(1, drawn_in: 1000) }
Bench.case("ten_hours", slow: true) { measure(10) }
