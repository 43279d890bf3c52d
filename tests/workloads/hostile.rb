# frozen_string_literal: true

# Corrupts its own VM in the way that ARGV[0] names, below a frame that then spins and never returns.
require "etc"
require "fiddle"
require "json"
require_relative "spin"

LAYOUT = JSON.parse(File.read("#{__dir__}/../../layouts/#{RUBY_VERSION[/\d+\.\d+/]}.json"))

def peek(address)
  Fiddle::Pointer.new(address)[0, 8].unpack1("Q")
end

def poke(address, value)
  Fiddle::Pointer.new(address)[0, 8] = [value].pack("Q")
end

def libc(name, *arguments)
  types = arguments.map { |argument| argument.is_a?(String) ? Fiddle::TYPE_VOIDP : Fiddle::TYPE_LONG }
  result = Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], types, Fiddle::TYPE_LONG).call(*arguments)
  result == -1 ? raise(SystemCallError.new(name, Fiddle.last_error)) : result
end

def fake_string(address, length)
  Fiddle::Pointer.malloc(40).tap { |string| string[0, 40] = [0x2005, 0, length, address, 0].pack("Q5") }.to_i
end

def page_that_nobody_serves
  page = libc("mmap", 0, 4096, 3, 0x22, -1, 0)
  $handler = IO.new(libc("syscall", Etc.uname[:machine] == "x86_64" ? 323 : 282, 0)) # userfaultfd
  $handler.ioctl(0xc018aa3f, [0xaa, 0, 0].pack("Q3"))
  $handler.ioctl(0xc020aa00, [page, 4096, 1, 0].pack("Q4"))
  page
end

# A FUSE file system with one file, whose reads are never answered. Needs a mount namespace of its own.
def page_of_a_hung_file
  device = File.open("/dev/fuse", "r+")
  libc("mount", "hung\0", "/mnt\0", "fuse\0", 0, "fd=#{device.fileno},rootmode=40000,user_id=0,group_id=0\0")
  fork do
    attributes = [2, 4096, 8, 0, 0, 0, 0, 0, 0, 0o100644, 1, 0, 0, 0, 4096, 0].pack("Q6L10")
    replies = { 26 => [7, 26, 4096, 0, 0, 0, 4096].pack("L4S2Lx40"), 1 => [2, 0, 99, 99].pack("Q4x8") + attributes,
                3 => [99].pack("Qx8") + attributes, 14 => [1].pack("Qx8") }
    loop do
      _, operation, id = device.sysread(1 << 18).unpack("LLQ")
      next if [2, 15, 36, 42].include?(operation) # READ, and those that take no answer

      reply = replies.fetch(operation, "")
      device.syswrite([16 + reply.size, replies[operation] ? 0 : -Errno::ENOSYS::Errno, id].pack("LlQ") + reply)
    end
  end
  device.close
  libc("mmap", 0, 4096, 1, 2, ($file = File.open("/mnt/file")).fileno, 0)
end

def corrupt(how)
  ec = peek(peek(Fiddle.dlwrap(Thread.current) + 32) + LAYOUT["thread_ec"])
  stack_end = peek(ec + LAYOUT["ec_stack"]) + 8 * peek(ec + LAYOUT["ec_stack_size"])
  method_frame, _, block_frame = (3..5).map { |depth| stack_end - depth * LAYOUT["frame_size"] }
  body = peek(peek(method_frame + LAYOUT["frame_iseq"]) + LAYOUT["iseq_body"])
  label = body + LAYOUT["body_label"]
  case how
  when "cyclic_environment" then peek(block_frame + LAYOUT["frame_ep"]).then { |ep| poke(ep - 8, ep | 1) }
  when "cyclic_parents" then [poke(body + LAYOUT["body_type"], 6), poke(body + LAYOUT["body_parent"], peek(method_frame + LAYOUT["frame_iseq"]))]
  when "huge_label" then poke(label, fake_string(stack_end, 1 << 60))
  when "huge_line_table" then [poke(body + LAYOUT["body_type"], 0x7fffffff_00000001), poke(body + LAYOUT["body_line_count"], 0x7ffffff0)]
  when "huge_stack" then poke(ec + LAYOUT["ec_stack_size"], peek(ec + LAYOUT["ec_stack_size"]) + LAYOUT["frame_size"] * 2_000_000)
  when "userfaultfd" then poke(label, fake_string(page_that_nobody_serves, 100))
  when "hung_file" then poke(label, fake_string(page_of_a_hung_file, 100))
  end
end

def victim(how)
  catch do
    corrupt(how)
    puts "corrupted"
    spin 60
    exit!
  end
end

GC.disable
$stdout.sync = true
puts "ready"
sleep 0.01 until File.exist?("go")
victim(ARGV[0])
