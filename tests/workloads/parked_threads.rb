# frozen_string_literal: true

# Threads that wait in each way, then as many that compute as ARGV[0] says. Before it prints a line, it writes what Ruby
# itself says of each waiting thread's stack. Needs no standard library.

class Pool
  def serve(queue)
    [1].each_index { queue.pop }
  end
end

module Waits
  def self.on_a_pipe
    reader, @writer = IO.pipe
    reader.read
  end

  def self.in_a_rescue
    raise "to be rescued"
  rescue RuntimeError
    sleep
  end

  def self.for_both(first, second)
    first.synchronize do
      sleep 0.001 until second.locked?
      second.lock
    end
  end

  define_singleton_method(:in_a_block_method) { eval("sleep", binding, "evaluated.rb", 7) }
end

# Calls so often that a stack read from outside is likely to change meanwhile.
class Left
  def outer; inner; inner; end
  def inner; @count = 1 + rand(2); end
end

class Right
  def first; second; second; end
  def second; @count = 1 + rand(2); end
end

def compute(gate)
  left = Left.new
  right = Right.new
  gate.read(1)
  $started << true
  while true
    left.outer
    right.first
  end
end

def named(name, &work)
  Thread.new(&work).tap { |thread| thread.name = name }
end

def idle
  puts "ready"
  $stdout.flush
  # A thread that ends leaves Ruby 2 with a current context that is dead.
  Thread.new {} if ARGV[0] == "0"
  sleep
end

queue = Queue.new
locks = [Mutex.new, Mutex.new]
waiting = Array.new(3) { |i| named("pool #{i}") { Pool.new.serve(queue) } }
waiting << named("pipe") { Waits.on_a_pipe } << named("rescue") { Waits.in_a_rescue }
waiting << named("a long name " * 10) { Waits.in_a_block_method }
waiting << named("lock a") { Waits.for_both(*locks) } << named("lock b") { Waits.for_both(*locks.reverse) }
sleep 0.001 until waiting.all? { |thread| %w[pop read sleep lock].include?(thread.backtrace_locations[0]&.base_label) && thread.stop? } &&
                  waiting.last(2).all? { |thread| thread.backtrace_locations[0].base_label == "lock" }
places = waiting.map { |thread| [thread.name, thread.backtrace_locations.map { |at| [at.label, at.absolute_path || at.path, at.lineno] }] }
File.binwrite("backtraces", Marshal.dump(places.to_h))

$started = Queue.new
gate, opener = IO.pipe
hogs = Array.new(ARGV[0].to_i) { |i| named("hog #{i}") { compute(gate) } }
opener.close
hogs.each { $started.pop }
idle
