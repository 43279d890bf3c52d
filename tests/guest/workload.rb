# frozen_string_literal: true

# Uses about ARGV[0] seconds of CPU, split 1:2:3 between the main thread, new threads and a forked child. They take
# turns, so that an emulator's uneven speed touches all alike. Prints the nanoseconds that each really used.
class Work
  def self.now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

  def in_main(nanoseconds) = spin(nanoseconds)
  def in_thread(nanoseconds) = spin(nanoseconds)
  def self.in_child(nanoseconds) = new.spin(nanoseconds)

  def spin(nanoseconds)
    started = Work.now
    (1..5000).each { |n| n * n } while Work.now - started < nanoseconds # The hot line.
    Work.now - started
  end
end

TURNS = 5
part = Float(ARGV[0]) * 1e9 / 6 / TURNS
$stdout.sync = true
TURNS.times do |turn|
  puts "Work#in_main #{Work.new.in_main(part)}"
  thread = Thread.new do
    Thread.current.name = "turn #{turn}"
    Work.new.in_thread(2 * part)
  end
  puts "Work#in_thread #{thread.value}"
  Process.wait(fork { puts "Work.in_child #{Work.in_child(3 * part)}" })
end
