# frozen_string_literal: true

# Spins 126 frames deep. For each line of input, "SECONDS [stackprof]", prints how long it was kept from running.
require "stackprof"

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)

# A gap above 300 µs is the scheduler's or the hypervisor's doing.
def stalled_ns(seconds)
  stalled = 0
  last = now
  finish = last + (seconds * 1e9).to_i
  while last < finish
    time = now
    stalled += time - last if time - last > 1500 && time - last < 300_000
    last = time
  end
  stalled
end

# Methods, blocks and C methods, as in a real stack.
def descend(depth, &work)
  return work.call if depth.zero?
  return descend(depth - 1, &work) unless (depth % 5).zero?

  1.times { return descend(depth - 1, &work) }
end

$stdout.sync = true
while (request = $stdin.gets)
  seconds, profiler = request.split
  # stackprof's CPU timer cannot go faster than the kernel's tick.
  StackProf.start(mode: :wall, interval: 1007, raw: true) if profiler
  stalled = descend(86) do
    raise "#{caller.size + 4} frames" unless caller.size + 4 == 126

    stalled_ns(seconds.to_f)
  end
  StackProf.stop && StackProf.results if profiler
  puts stalled
end
