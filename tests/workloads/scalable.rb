# frozen_string_literal: true

# The same steady work, spread as asked: scalable.rb [depth=N] [threads=N] [processes=N] [methods=N]
# It computes, allocates, raises and writes, so that every mode has something to see. It ends after ten minutes.

SIZES = { "depth" => 5, "threads" => 1, "processes" => 1, "methods" => 100 }
        .merge(ARGV.to_h { |argument| [argument[/\w+/], Integer(argument[/\d+/])] })
WORKERS = SIZES["threads"] * SIZES["processes"]
SINK = File.open(File::NULL, "w")
SLICE = 0.002
# Together the workers use about half a core. Forks rest for longer, since their page faults cost as much again.
CYCLE = SLICE * WORKERS * (SIZES["processes"] > 1 ? 5 : 2)
FINISH = Time.now + 600

def thread_time
  Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)
end

NAMES = Array.new(SIZES["methods"]) { |index| :"step#{index}" }
NAMES.each_slice(100).with_index do |names, index|
  source = names.map { |name| "def #{name}\n  count = 0\n  count += 1 while count < 2000\n  Array.new(8) { +'' }\nend\n" }
  Object.class_eval(source.join, "#{__dir__}/steps/file#{index}.rb", 1)
end

def work
  finish = thread_time + SLICE
  __send__(NAMES.sample) while thread_time < finish
  SINK.syswrite(Integer("x"))
rescue ArgumentError
  SINK.syswrite("x")
end

def serve(depth)
  return serve(depth - 1) if depth > 0

  sleep rand * CYCLE
  until Time.now > FINISH
    work
    sleep CYCLE - SLICE
  end
end

# A collection in each fork would copy its whole heap, and dwarf the work.
GC.disable if SIZES["processes"] > 1
is_first = (SIZES["processes"] - 1).times.all? { fork }
threads = Array.new(SIZES["threads"] - 1) { Thread.new { serve(SIZES["depth"] - 5) } }
$stdout.syswrite("ready\n") if is_first
serve(SIZES["depth"] - 5)
threads.each(&:join)
