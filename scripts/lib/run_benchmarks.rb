# frozen_string_literal: true

# Runs the files of tests/bench/ one after another, and ranks the figures that they print. See scripts/bench.

DIRECTORY = File.expand_path("../../tests/bench", __dir__)
# As Bench.report prints it.
JUDGED = /\A +(?<what>\S.*?) +(?<value>-?\d[\d.e+-]*|Inf|NaN) (?<unit>\S*) +(?<verdict>met|MISSED) \((?<bound>at \w+) (?<limit>\S+)\)/
NEAREST_SHOWN = 10

Figure = Struct.new(:name, :match) do
  def met? = match[:verdict] == "met"

  # How many times worse than its target. Below 1, there is room.
  def gap
    value, limit = [match[:value], match[:limit]].map { Float(_1, exception: false) || Float::INFINITY }
    ratio = match[:bound] == "at most" ? value / limit : limit / value
    ratio.nan? ? 0 : ratio
  end

  def to_s
    format("%6.2f  %-6s  %9s %-3s  %-16s  %s: %s", gap, match[:verdict], match[:value], match[:unit],
           "#{match[:bound]} #{match[:limit]}", name, match[:what])
  end
end

def path_of(file) = "#{DIRECTORY}/#{file}.rb"
def cases_of(file) = File.read(path_of(file)).scan(/^Bench\.case[ (]"([^"]+)"(, slow: true)?/).to_h

# Each file, with the cases that were named.
def choose(names, files)
  names.each_with_object({}) do |name, chosen|
    file, part = name.split("/", 2)
    unless files.include?(file) && (part.nil? || cases_of(file).empty? || cases_of(file).key?(part))
      warn "bench: error: no benchmark is called #{name}; see scripts/bench --list"
      exit 2
    end
    (chosen[file] ||= []).push(*part)
  end
end

# Returns whether it ran to its end.
def run(file, parts, figures)
  puts "==> #{[file, *parts].join(" ")}"
  title = nil
  IO.popen([RbConfig.ruby, path_of(file), *parts], external_encoding: "UTF-8") do |output|
    output.each_line do |line|
      puts line
      title = line.strip if line.match?(/\A\S/)
      JUDGED.match(line) { figures << Figure.new([file, title].compact.join(": "), _1) }
    end
  end
  Process.last_status.success?
end

def rank(figures)
  met, missed = figures.sort_by { -_1.gap }.partition(&:met?)
  puts "==> #{met.size} targets met, #{missed.size} missed. A gap is how many times worse than its target a figure is."
  puts format("%6s  %-6s  %9s %-3s  %s", "gap", "", "figure", "", "target") unless figures.empty?
  puts missed, met.first(NEAREST_SHOWN)
end

$stdout.sync = true
lists, all = %w[--list --all].map { ARGV.delete(_1) }
ENV["RBPF_BENCH_ALL"] = "1" if all
files = Dir["#{DIRECTORY}/*.rb"].map { File.basename(_1, ".rb") }
chosen = choose(ARGV.empty? ? files : ARGV, files)
if lists
  chosen.each_key { |file| puts format("%-10s %s", file, cases_of(file).map { _2 ? "#{_1} (slow)" : _1 }.join(", ")) }
  exit
end

figures = []
failed = chosen.reject { |file, parts| run(file, parts, figures) }.keys
rank(figures)
abort "bench: error: #{failed.join(", ")} did not run to the end; see the output above" unless failed.empty?
