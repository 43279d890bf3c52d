# frozen_string_literal: true

# What `rbpf agent` costs. Run by itself, it takes settings: ruby tests/bench/agent.rb CASE [NAME=VALUE...]
#
# Settings: seconds (of each row), rows, warmup (seconds), cores (that the fleet uses), lifetime (of a
# worker, in seconds), push (pyroscope or otlp).
# A soak is `fleet seconds=120 rows=10`.

require_relative "support/bench"
require_relative "support/sink"
require_relative "../system/support/cgroup"
require_relative "../system/support/redmine"

APPLICATIONS = %w[orders storefront mailer highlighter wiki feeds settings exports linter console].freeze
SETTINGS = { "seconds" => 30, "rows" => 1, "warmup" => 10, "lifetime" => 20, "cores" => Etc.nprocessors * 0.9 }
           .merge(ARGV.grep(/=/).to_h { _1.split("=", 2) }).freeze

def setting(name) = Float(SETTINGS.fetch(name))

# An agent on one cgroup, and its running totals.
class Agent
  COLUMNS = "    time  processes  busy cores  agent ms/s  BPF ms/s   share  RSS MB  peak MB  maps MB  kB/window  sent"

  def self.on(cgroup)
    Dir.mktmpdir("rbpf-bench") do |directory|
      agent = new(cgroup, directory)
      Meter.timing_bpf { yield agent }
    ensure
      agent&.stop
    end
  end

  def initialize(cgroup, directory)
    @cgroup = cgroup
    @directory = directory
    @sink = Sink.new
    push = SETTINGS["push"] ? ["--#{SETTINGS["push"]}", @sink.url] : []
    @pid = spawn(Paths::RBPF, "agent", "-q", "--cgroup", cgroup.path, "--dir", directory, *push)
    @started = Meter.now
  end

  # Returns the last row's share of the busy cores' time, in percent, and the peak megabytes with the maps.
  def measure
    # Rows of whole windows then end between two, and each has its share of writing.
    sleep setting("warmup") + 2
    puts COLUMNS
    shares = Array.new(setting("rows").to_i) do
      before = totals
      sleep setting("seconds")
      print_row(*totals.zip(before).map { |now, earlier| now - earlier })
    end
    [shares.last, (Meter.peak_resident_bytes(@pid) + Meter.bpf_map_bytes(@pid)) / 1e6]
  end

  def stop = Process.kill(:TERM, @pid) && Process.wait(@pid)

  private

  def totals
    files = Dir["#{@directory}/*.pb.gz"]
    [Meter.now, @cgroup.cpu_time, Meter.cpu_time(@pid), Meter.bpf_time(@pid), files.size, files.sum { File.size(_1) },
     @sink.bytes]
  end

  def print_row(seconds, busy, own, bpf, windows, stored, sent)
    resident = File.read("/proc/#{@pid}/status")[/VmRSS:\s*(\d+)/, 1].to_i * 1024
    puts format("%7ds %10d %11.2f %11.2f %9.2f %6.3f%% %7.1f %8.1f %8.1f %10.1f %5.1f", Meter.now - @started,
                File.readlines("#{@cgroup.path}/cgroup.procs").size, busy / seconds, 1e3 * own / seconds,
                1e3 * bpf / seconds, 100 * (own + bpf) / busy, resident / 1e6, Meter.peak_resident_bytes(@pid) / 1e6,
                Meter.bpf_map_bytes(@pid) / 1e6, stored / 1e3 / windows, sent / 1e3 / windows)
    100 * (own + bpf) / busy
  end
end

def in_cgroup
  cgroup = Cgroup.create
  yield cgroup
ensure
  cgroup&.remove
  Process.waitall
end

def measure_fleet(applications, processes, lifetime, *ruby_options)
  in_cgroup do |cgroup|
    masters = applications.each_with_index.map do |name, index|
      IO.popen([{ "OTEL_SERVICE_NAME" => "#{name}-#{index}" }, *cgroup.prefix, Paths::SYSTEM_RUBY, "-W0", *ruby_options,
                "#{Paths::WORKLOADS}/fleet.rb", name,
                *[processes / applications.size - 1, setting("cores") / applications.size, lifetime].map(&:to_s)])
    end
    raise "an application did not start" unless masters.all?(&:gets)
    Agent.on(cgroup, &:measure)
  end
end

Bench.case("fleet") do
  puts "200 processes of ten applications, whose workers are steadily replaced"
  share, megabytes = measure_fleet(APPLICATIONS, 200, setting("lifetime"))
  Bench.report "share of the busy cores' time", share, "%", at_most: 0.4
  Bench.report "peak memory, with the maps", megabytes, "MB", at_most: 64
end

Bench.case("scale", slow: true) do
  puts "200, 1,000 and 2,000 small processes"
  costs = [200, 1000, 2000].to_h { [_1, measure_fleet(["small"] * 10, _1, 600, "--disable-gems")] }
  Bench.report_growth "time", costs.transform_values(&:first)
  Bench.report_growth "memory", costs.transform_values(&:last)
end

Bench.case("execs") do
  puts "No Ruby, and short programs started without a pause"
  in_cgroup do |cgroup|
    Etc.nprocessors.times { spawn(*cgroup.prefix, "sh", "-c", "for i in $(seq 1000000); do /bin/true; done") }
    forks = -> { File.read("/proc/stat")[/^processes (\d+)/, 1].to_i }
    before = [forks.call, Meter.now]
    Agent.on(cgroup, &:measure)
    Bench.report "programs started each second", (forks.call - before[0]) / (Meter.now - before[1])
  end
end

Bench.case("redmine") do
  puts "Redmine under Puma, with two workers"
  in_cgroup do |cgroup|
    Redmine.serve(workers: 2) do |redmine|
      [redmine.pid, *File.read("/proc/#{redmine.pid}/task/#{redmine.pid}/children").split].each { cgroup.take(_1) }
      redmine.under_load(connections: 4) { Agent.on(cgroup, &:measure) }
    end
  end
end
