# frozen_string_literal: true

# Waits in calls that any signal or stop would cut short, between bursts of work. Prints what went wrong, if anything.
require "fiddle"
require_relative "spin"

def c_function(name, *types)
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], types, Fiddle::TYPE_INT)
end

poll = c_function("poll", Fiddle::TYPE_VOIDP, Fiddle::TYPE_LONG, Fiddle::TYPE_INT)
nanosleep = c_function("nanosleep", Fiddle::TYPE_VOIDP, Fiddle::TYPE_VOIDP)
mutex = Mutex.new
waits = {
  poll: -> { poll.call(nil, 0, 5) },
  nanosleep: -> { nanosleep.call([0, 5_000_000].pack("q2"), nil) },
  condition: -> { mutex.synchronize { ConditionVariable.new.wait(mutex, 0.005) } && 0 }
}
$stdout.sync = true
threads = waits.map do |name, wait|
  Thread.new do
    until File.exist?("stop")
      spin 0.001
      start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      puts "#{name} failed" if wait.call == -1
      puts "#{name} woke early" if Process.clock_gettime(Process::CLOCK_MONOTONIC) - start < 0.005
    end
  end
end
puts "started"
threads.each(&:join)
puts "finished"
