# frozen_string_literal: true

# A version 2 cgroup below this process's own, which confines an agent to the processes of one test or benchmark.
class Cgroup
  MOUNT = File.foreach("/proc/mounts").map(&:split).find { _1[2] == "cgroup2" }&.fetch(1)

  attr_reader :path

  def self.create = new(File.join(MOUNT, File.read("/proc/self/cgroup")[/^0::(.*)/, 1], "rbpf-test-#{$$}-#{rand(1 << 32)}"))

  def initialize(path)
    Dir.mkdir(@path = path)
  end

  def child(name) = Cgroup.new("#{path}/#{name}")
  def take(pid) = File.write("#{path}/cgroup.procs", pid.to_s)

  # Put before a command, this runs it in the cgroup.
  def prefix = ["/bin/sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', path]

  def cpu_time = File.read("#{path}/cpu.stat")[/usage_usec (\d+)/, 1].to_i / 1e6

  # Ends whatever is still in it.
  def remove
    Dir.glob("#{path}/**/").reverse_each do |directory|
      File.readlines("#{directory}cgroup.procs").each { Process.kill(:KILL, _1.to_i) }
      Dir.rmdir(directory)
    rescue Errno::EBUSY, Errno::ESRCH
      sleep 0.01
      retry
    end
  end
end
