# frozen_string_literal: true

# Threads that wait in known ways. Each scene prints a line when rbpf may attach, begins when it reads one, and ends
# by writing what its threads measured of themselves, in seconds.
require "json"
require_relative "spin"

MEASURED = Hash.new(0.0)

def now
  Process.clock_gettime(Process::CLOCK_MONOTONIC)
end

def timed(key)
  start = now
  yield
  MEASURED[key] += now - start
end

def named(name)
  Thread.new do
    Thread.current.name = name
    timed(name) { yield }
  end
end

def await_profiler
  $stdout.puts
  $stdout.flush
  $stdin.gets
  $finish = now + Float(ARGV[1])
end

def rest
  timed("rest") { sleep 0.03 }
end

def work
  timed("work") { spin 0.01 }
end

def hog
  spin 0.001 while now < $finish
end

def long_sleep
  timed("long_sleep") { sleep 0.1 }
end

def alternation
  early = named("early") { Queue.new.pop }
  Thread.pass while early.status != "sleep"
  await_profiler
  named("mixed") { (rest && work) while now < $finish }.join
end

def hogs
  await_profiler
  # A thread can name itself only once it has had the GVL.
  Array.new(4) { |i| named("hog #{i}") { sleep 0.02 and hog } }.each(&:join)
end

# Two threads nap, and two are woken by the hog. Whatever they lose on top of that is the GVL's doing.
def contention
  queue = Queue.new
  await_profiler
  threads = Array.new(2) { named("napper") { timed("delay") { sleep 0.005 } && MEASURED["delay"] -= 0.005 while now < $finish } }
  threads += Array.new(2) { named("consumer") { MEASURED["delay"] += -$pushed + now while ($pushed = queue.pop) } }
  named("hog") do
    while now < $finish
      spin 0.02
      queue << now if queue.empty? && queue.num_waiting == 2
    end
  end.join
  queue.close
  threads.each(&:join)
end

# The holder is asleep in C, while the others come to want the GVL one by one.
def blocked_holder
  require "fiddle"
  usleep = Fiddle::Function.new(Fiddle::Handle::DEFAULT["usleep"], [Fiddle::TYPE_INT], Fiddle::TYPE_INT, need_gvl: true)
  await_profiler
  threads = [0.2, 0.6].map { |nap| named("napper") { timed("delay") { sleep nap } && MEASURED["delay"] -= nap } }
  sleep 0.1
  usleep.call(1_000_000)
  threads.each(&:join)
end

# Far more switches than rbpf walks, and between them long sleeps that no walk comes before.
def storm
  there, back = Array.new(2) { Queue.new }
  await_profiler
  named("echo") { back << 1 while there.pop }
  named("stormy") do
    while now < $finish
      3000.times { there << 1 and back.pop }
      long_sleep
    end
  end.join
end

send(ARGV[0])
File.write("measured.json", JSON.generate(MEASURED))
