# frozen_string_literal: true

require "etc"
require "fiddle"

# Measures processes and BPF programs, and provides the floor: a timer that runs an empty program.
module Meter
  PERF_EVENT_OPEN = { "x86_64" => 298, "aarch64" => 241 }.fetch(Etc.uname[:machine])
  LIBRARIES = { bpf: Fiddle.dlopen("libbpf.so.1"), c: Fiddle::Handle::DEFAULT }.freeze

  module_function

  def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

  # Seconds, for all the threads that the process has had.
  def cpu_time(pid) = Process.clock_gettime(~pid << 3 | 2)

  # Seconds in the process's BPF programs, counted only inside `timing_bpf`.
  def bpf_time(pid) = descriptors(pid, "prog_id").sum { _1["run_time_ns"].to_i } / 1e9
  def bpf_map_bytes(pid) = descriptors(pid, "map_id").sum { _1["memlock"].to_i }

  def peak_resident_bytes(pid) = File.read("/proc/#{pid}/status")[/VmHWM:\s*(\d+)/, 1].to_i * 1024

  def median(values) = values.sort[values.size / 2]

  def timing_bpf
    switch = descriptor(:bpf, "bpf_enable_stats", 0)
    yield
  ensure
    switch&.close
  end

  # The same timers as rbpf's.
  def with_floor(period_ns)
    return_zero = [0xb7, 0x95].pack("Q2")
    program = descriptor(:bpf, "bpf_prog_load", 7, 0, "GPL\0", return_zero, 2, 0)
    cpu_clock_excluding_idle = [1, 64, 0, period_ns, 0, 0, 1 << 7].pack("L2Q5x16")
    timers = Array.new(Etc.nprocessors) do |cpu|
      descriptor(:c, "syscall", PERF_EVENT_OPEN, cpu_clock_excluding_idle, -1, cpu, -1, 8)
    end
    timers.each { _1.ioctl(0x40042408, program.fileno) } # PERF_EVENT_IOC_SET_BPF
    yield
  ensure
    [program, *timers].compact.each(&:close)
  end

  def descriptors(pid, key)
    all = Dir["/proc/#{pid}/fdinfo/*"].filter_map do |path|
      File.read(path).scan(/^(\w+):\s*(\S+)/).to_h
    rescue Errno::ENOENT
      nil
    end
    all.select { _1[key] && _1["memlock"] }.uniq { _1[key] }
  end

  def descriptor(library, function, *arguments)
    types = arguments.map { _1.is_a?(String) ? Fiddle::TYPE_VOIDP : Fiddle::TYPE_LONG }
    fd = Fiddle::Function.new(LIBRARIES[library][function], types, Fiddle::TYPE_INT).call(*arguments)
    raise SystemCallError.new(function, Fiddle.last_error) if fd.negative?

    IO.new(fd)
  end
end
