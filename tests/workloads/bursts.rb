# frozen_string_literal: true

# Mostly idle: a short burst of work after each sleep. Ends by printing its CPU time.
def cpu_time = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

def burst(seconds)
  finish = cpu_time + seconds
  nil while cpu_time < finish
end

count, work, pause = ARGV.map(&:to_f)
count.to_i.times do
  burst(work)
  sleep pause
end
puts cpu_time
