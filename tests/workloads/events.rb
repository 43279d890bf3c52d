# frozen_string_literal: true

# Makes known numbers of events: `events.rb KIND SIZE`. It prints a line and waits for one, works in two threads and in
# a fork, prints what each process allocated, and exits at the end of its input.
$stdout.sync = true

module Payments
  class Declined < StandardError; end
end

def decline
  raise Payments::Declined
rescue Payments::Declined
  nil
end

def parse
  Integer("x")
rescue ArgumentError
  nil
end

def divide
  1 / 0
rescue ZeroDivisionError
  nil
end

def exceptions(size)
  size.times { decline; parse; decline; divide; parse; decline }
end

def write_out(file)
  file.pwrite("x", 0)
end

def read_in(file)
  file.pread(1, 0)
end

# Ruby makes plain reads and writes of its own, to pass the GVL on. The second thread does it the other way around.
def syscalls(size)
  writes, reads = Thread.current.name == "second" ? [1, 3] : [3, 1]
  File.open("/dev/zero", "r+") do |file|
    size.times do
      writes.times { write_out(file) }
      reads.times { read_in(file) }
    end
  end
end

# Objects for each of the five sizes of slot.
def allocate(rounds)
  while (rounds -= 1) >= 0
    Object.new
    Array.new(1)
    Array.new(7)
    Array.new(16)
    Array.new(35)
    Array.new(70)
    Object.new
  end
end

def think(steps)
  nil while (steps -= 1) > 0
end

def wasteful(rounds)
  allocate(3 * rounds)
end

def frugal(rounds, steps)
  allocate(rounds)
  think(steps)
end

def cpu_time
  before = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
  yield
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) - before
end

# The two allocate 3:1 and use the CPU 1:3, for SIZE milliseconds.
def alloc(size)
  random = Random.new(size)
  spent = 0
  while spent < size / 1000.0
    rounds = 1 << random.rand(4..11)
    spent += cpu_time { wasteful(rounds) } + cpu_time { frugal(rounds, rounds * STEPS_PER_ROUND) }
  end
end

kind = ARGV[0]
size = Integer(ARGV[1])
if kind == "alloc"
  round = Array.new(9) { cpu_time { allocate(5000) } }.sort[4] / 5000
  step = Array.new(9) { cpu_time { think(100_000) } }.sort[4] / 100_000
  STEPS_PER_ROUND = (8 * round / step).ceil
end

def measured
  before = GC.stat(:total_allocated_objects)
  yield
  puts "#{Process.pid} #{GC.stat(:total_allocated_objects) - before}"
end

puts
$stdin.gets
child = fork do
  measured { send(kind, size) }
  $stdin.read
end
measured do
  %w[first second].map { |name| Thread.new { (Thread.current.name = name) && send(kind, size) } }.each(&:join)
end
$stdin.read
Process.wait(child)
