# frozen_string_literal: true

require "zlib"
require_relative "../../system/support/protobuf"

# Writes pprof files of any size, from a seed. Stacks share their root end, as a framework's do, and end in a few of
# the application's methods.
class Synthetic
  include Protobuf

  PERIOD = 10_000_000
  START = Time.utc(2027, 1, 2).to_i * 1_000_000_000
  STATES = %w[running gvl blocked runnable].freeze
  TAIL = 4

  def initialize(depth: 30, methods: 1000, threads: 4, processes: 1, stacks: 2 * methods, mode: "cpu", timeline: false)
    @random = Random.new(1)
    @strings = { "" => 0 }
    @timeline = timeline
    @stacks = Array.new(stacks) { stack(depth, methods) }
    @labels = Array.new([threads, processes].max) { |thread| Array.new(8) { labels(thread, thread % processes, mode) } }.flatten
    @values = field(2, varint(1) + varint(PERIOD))
    @timestamp_key = field(1, string("timestamp_ns"))
    @tables = tables(methods, mode)
  end

  def write(path, samples, start: START)
    Zlib::GzipWriter.open(path, Zlib::BEST_SPEED) do |file|
      file.write(message(9 => start, 10 => samples * PERIOD), @tables)
      samples.times do |index|
        time = @timeline ? field(3, @timestamp_key + field(3, start + (index + 1) * PERIOD)) : ""
        file.write(field(2, @stacks.sample(random: @random) + @values + @labels.sample(random: @random) + time))
      end
    end
    path
  end

  private

  def string(text) = @strings[text] ||= @strings.size

  # The framework's methods have the first 50 ids.
  def stack(depth, methods)
    trunk = (@trunks ||= {})[@random.rand(8)] ||= Array.new(depth - TAIL) { varint(1 + @random.rand(50)) }.join
    field(1, Array.new(TAIL) { varint(51 + @random.rand(methods - 50)) }.join + trunk)
  end

  def labels(thread, process, mode)
    texts = { "thread" => "worker #{thread}", "endpoint" => "Controller#{@random.rand(40)}#show",
              "state" => (STATES.sample(random: @random) if mode == "wall") }.compact
    message(3 => [message(1 => string("pid"), 3 => 100 + process), message(1 => string("tid"), 3 => 10_000 + thread),
                  *texts.map { message(1 => string(_1), 2 => string(_2)) }])
  end

  def tables(methods, mode)
    types = [%w[samples count], [mode, "nanoseconds"]].map { message(1 => string(_1), 2 => string(_2)) }
    functions = (1..methods).map do |id|
      file = id <= 50 ? "/gems/frame#{id % 5}-1.0/lib/frame.rb" : "/app/models/model#{id / 20}.rb"
      message(1 => id, 2 => string("Model#{id / 20}#method#{id}"), 4 => string(file), 5 => id % 20 * 5)
    end
    message(1 => types, 3 => message(1 => 1, 5 => string("[ruby]"), 7 => 1), 5 => functions,
            4 => (1..methods).map { message(1 => _1, 2 => 1, 4 => message(1 => _1, 2 => _1 % 20 * 5 + 1)) },
            11 => types.last, 12 => PERIOD, 13 => ["rbpf.mode=#{mode}", "rbpf.app_root=/app"].map { string(_1) }) +
      message(6 => @strings.keys)
  end
end
