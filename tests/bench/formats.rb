# frozen_string_literal: true

# How the cost of `rbpf report` grows, for each format, view and filter, on synthetic profiles of 100 samples a second.
require_relative "support/pprof"
require_relative "support/synthetic"

FORMATS = %w[summary pprof html flamegraph collapsed speedscope firefox callgrind].to_h { [_1, ["-f", _1]] }.freeze
VIEWS = { "--by line" => %w[--by line], "--by tid" => %w[--by tid], "--annotate" => %w[--annotate Model3#],
          "filters" => %w[--focus Model --hide method7 --fold-gems --where pid=100] }.freeze
# Below this, CPU time is too coarse to show growth.
SHORTEST = 0.03

def commands(inputs, choice)
  FORMATS.merge(VIEWS, "--base" => inputs.flat_map { ["--base", _1] }, "--base, html" => ["-f", "html", "--base", inputs[0]])
         .then { choice ? _1.slice(*choice) : _1 }
end

# The block makes the inputs for a size.
def scale(dimension, sizes, choice: nil)
  costs = Hash.new { |all, name| all[name] = {} }
  sizes.each do |size|
    puts "#{dimension} #{size}"
    inputs = Array(yield(size))
    commands(inputs, choice).each do |name, options|
      output = Bench.scratch("out.txt")
      cost = costs[name][size] = Bench.measure(Paths::RBPF, "report", *inputs, *options, "-o", output)
      puts format("  %-14s %6.0f ms of CPU %7.1f MB   writes %.1f MB", name, cost.cpu_seconds * 1e3, cost.megabytes, File.size(output) / 1e6)
      File.delete(output)
    end
    files = inputs.flat_map { File.directory?(_1) ? Dir["#{_1}/*"] : _1 }
    next if files.first.end_with?(".folded")

    compare_with_pprof(costs["summary"][size], files, limit: 5, judged: false)
  end
  puts "With #{dimension}"
  costs.each do |name, by_size|
    Bench.report_growth "#{name}: time", by_size.transform_values { [_1.cpu_seconds, SHORTEST].max }
    Bench.report_growth "#{name}: memory", by_size.transform_values(&:megabytes)
  end
end

def profile(samples, **shape) = Synthetic.new(**shape).write(Bench.scratch("in.pb.gz"), samples)

# As the agent keeps them. Past an hour, the same files come again.
def windows(seconds)
  directory = Dir.mktmpdir(nil, Bench.scratch(""))
  source = Synthetic.new(stacks: 20_000)
  [seconds / 10, 1].max.times do |index|
    path = "#{directory}/#{index}.pb.gz"
    next File.link("#{directory}/#{index % 360}.pb.gz", path) if index >= 360

    source.write(path, [seconds, 10].min * 100, start: Synthetic::START + index * 10_000_000_000)
  end
  directory
end

Bench.case("depth") { scale("depth", [5, 1000, 10_000]) { profile(2000, depth: _1) } }
Bench.case("threads") { scale("threads", [1, 100, 1000]) { profile(_1 * 200, threads: _1, mode: "wall", timeline: true) } }
Bench.case("processes") { scale("processes", [1, 200, 2000]) { profile(_1 * 100, processes: _1) } }
Bench.case("methods") { scale("methods", [100, 10_000, 100_000]) { profile(_1 * 2, methods: _1) } }
Bench.case("timeline") { scale("seconds of timeline", [1, 360, 3600]) { profile(_1 * 100, stacks: 20_000, timeline: true) } }
Bench.case("day") { scale("seconds in files of ten", [1, 3600, 86_400], choice: %w[summary html]) { windows(_1) } }

Bench.case("collapsed") do
  scale("methods in collapsed stacks", [100, 10_000, 100_000], choice: %w[summary]) do |methods|
    Bench.scratch("in.folded").tap { Bench.measure(Paths::RBPF, "report", profile(methods * 2, methods: methods), "-o", _1) }
  end
end
