# frozen_string_literal: true

# Loaded into any program with -r. Each SIGURG takes one stackprof sample of the main thread wherever it is, and
# appends the nanoseconds that took to the file $STACKPROF_TIMES.
require "stackprof"

times = File.open(ENV.fetch("STACKPROF_TIMES"), "w")
trap("URG") do
  StackProf.start(mode: :custom, raw: true) unless StackProf.running?
  before = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  StackProf.sample
  times.syswrite("#{Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond) - before}\n")
end
