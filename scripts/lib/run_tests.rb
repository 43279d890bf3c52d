# frozen_string_literal: true

# Runs the suites that scripts/test picked, two at a time, and adds up their results.

require "open3"
require "optparse"

ROOT = File.expand_path("../..", __dir__)
# A system test file with this line has the machine to itself.
ALONE = /^# Runs alone\b/
# A suite that hangs fails, with its output so far.
TIMEOUT = %w[timeout --foreground --kill-after=30 900].freeze
NO_MIRROR = /\A.*error: apt's sources name no Debian mirror/

Suite = Struct.new(:name, :command, :alone)
Tally = Struct.new(:passed, :failed, :skipped)

def tally(output, status)
  result = case output.lines.grep(/^\d+ runs, |^\d+% tests passed, /).last
           in /(\d+) runs, \d+ assertions, (\d+) failures, (\d+) errors, (\d+) skips/
             runs, failures, errors, skips = Regexp.last_match.captures.map(&:to_i)
             Tally.new(runs - failures - errors - skips, failures + errors, skips)
           in /(\d+) tests failed out of (\d+)/
             failures, runs = Regexp.last_match.captures.map(&:to_i)
             Tally.new(runs - failures, failures, 0)
           in nil
             return !ENV["CI"] && output.match?(NO_MIRROR) ? Tally.new(0, 0, 1) : Tally.new(0, 1, 0)
           end
  result.failed = 1 if result.failed.zero? && !status.success?
  result
end

def run(suite)
  started = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  output, status = Open3.capture2e(*TIMEOUT, *suite.command, chdir: ROOT)
  seconds = Process.clock_gettime(Process::CLOCK_MONOTONIC) - started
  tally(output.scrub, status).tap do |result|
    verdict = result.failed.zero? ? "ok" : "FAILED"
    heading = format("%-6s %-44s %3d passed %6.1f s\n", verdict, suite.name, result.passed, seconds)
    $stdout.write(result.failed.zero? && result.skipped.zero? ? heading : "#{heading}#{output}\n")
  end
end

def run_together(suites, jobs)
  queue = Queue.new(suites).close
  Array.new(jobs) do
    Thread.new do
      results = []
      while (suite = queue.pop)
        results << run(suite)
      end
      results
    end
  end.flat_map(&:value)
end

modules = []
files = []
kernels = []
minitest_options = OptionParser.new do |parser|
  parser.on("--unit=MODULE") { modules << _1 }
  parser.on("--system=FILE") { files << _1 }
  parser.on("--guest=KERNEL") { kernels << _1 }
end.parse(ARGV)

suites = kernels.map { Suite.new("guest #{_1}", ["scripts/test-kernels", "--no-build", _1], true) }
# The longest go first, so that both cores are busy to the end. A file's size stands in for its time.
suites += files.uniq.sort_by { -File.size(_1) }.map do |file|
  Suite.new(file.delete_prefix("#{ROOT}/"), [RbConfig.ruby, file, "--verbose", "--no-plugins", *minitest_options],
            File.binread(file).match?(ALONE))
end
if modules.any?
  suites << Suite.new("unit", ["ctest", "--test-dir", "build", "--output-on-failure", "--no-tests=error",
                               "-R", "^(#{modules.join("|")})$"])
end

$stdout.sync = true
alone, together = suites.partition(&:alone)
results = run_together(together, Integer(ENV.fetch("RBPF_TEST_JOBS", 2))) + alone.map { run(_1) }
passed, failed, skipped = Tally.members.map { |member| results.sum(&member) }
puts "#{passed} passed, #{failed} failed, #{skipped} skipped"
exit failed.zero? && (passed + skipped).positive?
