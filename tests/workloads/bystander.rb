# frozen_string_literal: true

# Forks an idle process to be profiled in its place, and prints its pid. Then, for each line of input that names a kind
# of event, prints the nanoseconds of CPU time that one takes.
ONE = {
  "alloc" => -> { Object.new },
  "exceptions" => -> { raise IOError rescue nil },
  "syscalls" => -> { Process.ppid }
}.freeze

def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

$stdout.sync = true
puts fork { sleep 600 }
while (line = $stdin.gets)
  event = ONE.fetch(line.chomp)
  started = now
  count = 0
  count += 1000.times { event.call } while now - started < 5e8
  puts((now - started).fdiv(count))
end
