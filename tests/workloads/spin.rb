# frozen_string_literal: true

# Like every workload, this keeps to what Ruby 2.6 can run.

def thread_time
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
end

# Uses this much CPU time, however busy the machine is.
def spin(seconds)
  finish = thread_time + seconds
  while thread_time < finish
    count = 0
    count += 1 while count < 300
  end
end
