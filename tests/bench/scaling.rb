# frozen_string_literal: true

# How the cost of each command that samples grows with the depth of stacks and the number of threads, processes and
# distinct methods. The target does the same work in every case. Nothing is warmed up, so reading names is included.
# Run by itself, it takes `only=RE` to choose among the commands.
require_relative "support/profilers"
require_relative "support/sink"
require_relative "../system/support/cgroup"

SECONDS = 1.0
# Of CPU mode. The others have their default.
RATE = 999
DEEPEST = 16_384

def with_target(dimension, size)
  cgroup = Cgroup.create
  Bench.running({ "RUBY_THREAD_VM_STACK_SIZE" => ((dimension == "depth" ? 4 : 1) << 20).to_s }, *cgroup.prefix,
                Paths::SYSTEM_RUBY, "--disable-gems", "#{Paths::WORKLOADS}/scalable.rb", "#{dimension}=#{size}") do |pid, output|
    output.gets or raise "the target did not start"
    yield pid, cgroup
  end
ensure
  cgroup&.remove
end

def record(pid, variant, limits)
  rate = variant.last.match?(/cpu|native/) ? ["-r", RATE] : []
  cost = Profilers.rbpf(pid, *variant, *rate, *limits, seconds: SECONDS)
  samples, lost = cost.stats.values_at("samples", "lost_samples")
  each = samples.zero? ? 0 : 1e6 / samples
  [cost.total, cost.megabytes,
   format("start %5.0f ms, then %5.2f%% of a core; %6d samples, each %.1f µs in BPF and %.1f outside; " \
          "%d lost, %.2f%% unresolved", cost.start * 1e3, cost.share_of_core, samples, cost.bpf * each,
          cost.own * each, lost, cost.unresolved_percent)]
end

def run(*arguments)
  Bench.measure(Paths::RBPF, *arguments).then { [_1.cpu_seconds, _1.megabytes, format("%.0f ms by the clock", _1.seconds * 1e3)] }
end

# With both exporters and a scrape, until both have delivered some windows.
def agent(cgroup, limits)
  sink = Sink.new
  Bench.running(Paths::RBPF, "agent", "--cgroup", cgroup.path, "--dir", Dir.mktmpdir(nil, Bench.scratch("")), "-r", RATE,
                "--window", SECONDS / 2, "--pyroscope", sink.url, "--otlp", sink.url, "--listen", 0, *limits,
                err: %i[child out]) do |pid, log|
    port = log.each_line.lazy.filter_map { _1[/listening on \S+:(\d+)/, 1] }.first or raise "the agent did not start"
    scraped = Net::HTTP.start("127.0.0.1", port, nil) { _1.get("/debug/pprof/profile?seconds=1") }.tap(&:value).body
    sleep SECONDS / 2
    [Meter.cpu_time(pid), (Meter.peak_resident_bytes(pid) + Meter.bpf_map_bytes(pid)) / 1e6,
     format("%.0f kB pushed, %.0f kB scraped", sink.bytes / 1e3, scraped.bytesize / 1e3)]
  end
end

def commands(pid, cgroup, limits)
  Profilers::VARIANTS.to_h { |variant| ["record #{variant.join(" ")}", -> { record(pid, variant, limits) }] }.merge(
    "top" => -> { run("top", "-p", pid, "-r", RATE, "-i", "250ms", "-d", SECONDS, *limits) },
    "agent" => -> { agent(cgroup, limits) },
    "snapshot" => -> { run("snapshot", "-p", pid) },
    "doctor" => -> { run("doctor", "-p", pid) }
  ).select { |name, _| name.match?(ARGV.grep(/\Aonly=/).first&.delete_prefix("only=") || "") }
end

def scale(dimension, sizes)
  costs = Hash.new { |all, name| all[name] = {} }
  sizes.each do |size|
    puts "#{dimension} #{size}"
    with_target(dimension, size) do |pid, cgroup|
      commands(pid, cgroup, size > 2000 && dimension == "depth" ? ["--max-depth", DEEPEST] : []).each do |name, command|
        Bench.attempt do
          cpu, megabytes, details = costs[name][size] = command.call
          puts format("  %-20s %6.0f ms of CPU %6.1f MB   %s", name, cpu * 1e3, megabytes, details)
        end
      end
      # It has a thread for each process.
      next if dimension == "processes" && size > 200

      Bench.attempt { Bench.report "rbspy, per sample", Profilers.rbspy(pid, 99, SECONDS, "--subprocesses"), "µs" }
    end
  end
  puts "With #{dimension}"
  costs.select { _2.size > 1 }.each do |name, by_size|
    Bench.report_growth "#{name}: time", by_size.transform_values { _1[0] }
    Bench.report_growth "#{name}: memory", by_size.transform_values { _1[1] }
  end
end

Bench.case("depth") { scale("depth", [5, 1000, 10_000]) }
Bench.case("threads") { scale("threads", [1, 100, 1000]) }
Bench.case("processes") { scale("processes", [1, 200, 2000]) }
Bench.case("methods") { scale("methods", [100, 10_000, 100_000]) }
