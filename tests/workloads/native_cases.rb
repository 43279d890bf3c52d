# frozen_string_literal: true

# Spends ARGV[0] seconds in each of the ways in which Ruby and C can meet. native_work.so must have been required.

TURNS = 20_000

def direct; NativeWork.work(TURNS); end
def called_back; NativeWork.call_back { NativeWork.call_back { NativeWork.work(TURNS) } }; end
def relayed; NativeWork.relay(TURNS); end
def in_fiber; Fiber.new { NativeWork.call_back { NativeWork.work(10 * TURNS) } }.resume; end
def in_handler; NativeWork.in_handler(10 * TURNS); end
def in_vdso; NativeWork.read_clock(TURNS); end
def aligned; NativeWork.aligned(TURNS); end
def in_thread; NativeWork.in_thread(20 * TURNS); end
def only_ruby; count = 0; count += 1 while count < TURNS; end
def nested(depth = 60); depth.zero? ? NativeWork.work(TURNS) : NativeWork.call_back { nested(depth - 1) }; end
def collect; GC.start; end

def repeat(name)
  finish = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) + Float(ARGV[0])
  send(name) while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < finish
end

puts
$stdout.flush
$stdin.gets
# Young code cannot be read during a sweep, nor any after the exit, so collecting does not come last.
%i[collect direct called_back relayed in_fiber in_handler in_vdso aligned in_thread only_ruby nested].each { |name| repeat(name) }
sleep 0.05
