# frozen_string_literal: true

require "fiddle"
require_relative "recording"

# The base of the tests of --native.
class NativeRecordingTest < RecordingTest
  RUBY_KINDS = %w[[ruby] [cfunc]].freeze

  # Without the C library's start files, it loads into a musl Ruby too.
  def build_extension(*flags, name: "native_work.so")
    scratch(name).tap do |path|
      execute!("cc", "-O2", "-fomit-frame-pointer", "-shared", "-fPIC", "-nostdlib", "-o", path, workload("native_work.c"), *flags)
    end
  end

  # Records a command that prints a line and then waits for one, from there to its end.
  def record_native(*command, options: [], rate: 2999)
    IO.pipe do |gate, opener|
      pid = start_ready(*command, in: gate)
      recorder = start_recorder(pid, "--native", *options, rate: rate)
      opener.puts
      finish pid, nil
      finish recorder, nil
    end
    recorded
  end

  # The same for code, in which `work_for(SECONDS) { }` repeats its block.
  def record_code(text, ruby: Rubies::SYSTEM, before: [], **options)
    prelude = "def work_for(seconds); finish = thread_time + seconds; yield while thread_time < finish; end; puts; $stdout.flush; gets"
    record_native(*before, *ruby.command, *code("#{prelude}\n#{text}"), **options)
  end

  # Root first, from a frame on, and without the kernel's.
  def stacks_from(name, profile)
    profile.select { _1.include?(name) }.map do |sample|
      [sample.frames.reverse.drop_while { _1.name != name }.reject { _1.kind == "[kernel]" }, sample.count]
    end
  end

  def assert_unwound(stats, percent = 99)
    whole = stats["native_unwinds"] - stats["failed_native_unwinds"] - stats["partial_native_unwinds"]
    assert_operator 100.0 * whole / stats["native_unwinds"], :>=, percent, stats
  end
end

# BCC's symbolizer, for one live process.
class BccSymbols
  def self.library
    @library ||= Fiddle.dlopen("libbcc.so.0")
  rescue Fiddle::DLError
    nil
  end

  def initialize(pid)
    @cache = call("bcc_symcache_new", pid, 0)
    @bases = File.readlines("/proc/#{pid}/maps").map(&:split).reverse.to_h { [_1[5], _1[0].to_i(16)] }
  end

  # The linked name of the function at a link-time address of a shared library, or nil.
  def name_at(path, address)
    symbol = "\0" * 32
    Fiddle::Pointer.new(symbol.unpack1("Q")).to_s if works?("bcc_symcache_resolve_no_demangle", @bases.fetch(path) + address, symbol)
  end

  def aliases?(path, *names)
    addresses = names.map { |name| ("\0" * 8).then { _1 if works?("bcc_symcache_resolve_name", "#{path}\0", "#{name}\0", _1) } }
    addresses.all? && addresses.uniq.size == 1
  end

  private

  def works?(name, *arguments) = (call(name, @cache, *arguments) & 0xffffffff).zero?

  def call(name, *arguments)
    types = arguments.map { _1.is_a?(String) ? Fiddle::TYPE_VOIDP : Fiddle::TYPE_LONG }
    Fiddle::Function.new(self.class.library[name], types, Fiddle::TYPE_LONG).call(*arguments)
  end
end
