# frozen_string_literal: true

# Takes ARGV[0] turns of about 0.6 s, each split 1:2:3 between the main thread, a new thread and a forked child.
# Prints the CPU time that the kernel charged for each part.
class Work
  def in_main(rounds) = spin(rounds)
  def in_thread(rounds) = spin(2 * rounds)
  def self.in_child(rounds) = new.spin(3 * rounds)

  def spin(rounds)
    started = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
    (1..rounds).each { |n| n * n } # The hot line.
    Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) - started
  end
end

rounds = (0.1 * 10_000 / Array.new(10) { Work.new.spin(10_000) }.min).round
$stdout.sync = true
Integer(ARGV[0]).times do |turn|
  puts Work.new.in_main(rounds)
  Thread.new do
    Thread.current.name = "turn #{turn}"
    puts Work.new.in_thread(rounds)
  end.join
  Process.wait(fork { puts Work.in_child(rounds) })
end
