# frozen_string_literal: true

require "net/http"
require_relative "cgroup"
require_relative "harness"

# The base of the tests of `rbpf agent`, each of which confines it to a cgroup of its own.
class AgentSystemTest < SystemTest
  RUBY = [SYSTEM_RUBY, "--disable-gems", "-r#{WORKLOADS}/spin"].freeze
  # A third of a core, for a minute at most.
  STEADY = "def steady = 2000.times { spin(0.01); sleep 0.02 }; steady"

  Agent = Struct.new(:pid, :log_path) do
    def log = File.read(log_path)
    def url = log[/listening on (\S+)/, 1]
    def get(path) = Net::HTTP.start("127.0.0.1", URI(url).port, nil) { _1.get(path) }

    # The sum of a metric's series that have all these label values.
    def metric(name, *values)
      series = get("/metrics").body.lines.grep(/\A#{name}[{ ]/).select { |line| values.all? { line.include?(%("#{_1}")) } }
      raise "there is no #{name} #{values}" if series.empty?

      series.sum { Float(_1.split.last) }
    end

    def stop(signal = :TERM) = Process.kill(signal, pid) && Process.wait2(pid).last
  end

  attr_reader :cgroup

  def before_setup
    super
    @cgroup = Cgroup.create if needs(Cgroup::MOUNT && Process.euid.zero?, "this needs root and version 2 cgroups")
  end

  def after_teardown
    super
    cgroup&.remove
  end

  # Returns once it is sampling.
  def start_agent(*options, window: "300ms", dir: "store", scope: cgroup, program: [RBPF], env: {})
    log = scratch("agent-#{rand(1 << 32)}.log")
    pid = start(env, *program, "agent", *(["--cgroup", scope.path] if scope), "--dir", dir, "--window", window,
                "--listen", 0, *options, err: log)
    agent = Agent.new(pid, log)
    eventually("the agent to start", seconds: 120) do
      flunk agent.log if Process.wait(pid, Process::WNOHANG)
      agent.log.include?("profiling")
    end
    agent
  end

  def start_ruby(script = STEADY, service: "shop", within: cgroup, env: {}, ruby: RUBY, **options)
    start({ "OTEL_SERVICE_NAME" => service, **env }, *within&.prefix, *ruby, "-e", script, **options)
  end

  def window_files(dir = "store") = Dir[File.expand_path("#{dir}/*.pb.gz", scratch)].sort_by { _1[/-(\d+)-\h+\.pb/, 1].to_i }
  def windows(dir = "store") = window_files(dir).map { Profile.new(_1) }
  def stored_samples(dir = "store") = windows(dir).flat_map(&:samples)
  def await_sample(what, &filter) = eventually(what) { stored_samples.find(&filter) }

  def await_windows(count)
    goal = window_files.size + count
    eventually("#{count} more windows") { window_files.size >= goal }
  end
end
