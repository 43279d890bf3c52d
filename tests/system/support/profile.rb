# frozen_string_literal: true

require "zlib"

# A pprof file, decoded with none of rbpf's code.
class Profile
  Frame = Struct.new(:name, :file, :line, :first_line, :kind) { attr_accessor :address, :build_id }
  # `frames` go leaf first. `amount` is the last value: nanoseconds in a CPU profile.
  Sample = Struct.new(:frames, :count, :amount, :labels) do
    def names = frames.map(&:name)
    def include?(name) = frames.any? { |frame| frame.name == name }
  end

  attr_reader :samples, :facts, :strings, :period, :duration_ns, :start_ns

  def initialize(path)
    top = fields(Zlib.gunzip(File.binread(path)))
    @strings = top[6].map { |text| text.force_encoding(Encoding::UTF_8) }
    @start_ns, @duration_ns, @period = [9, 10, 12].map { |number| top[number].first || 0 }
    @facts = numbers(top[13]).filter_map { |id| strings[id].match(/\Arbpf\.(.*?)=(.*)/)&.captures }.to_h
    frames = decode_frames(top)
    @samples = top[2].map { |bytes| decode_sample(fields(bytes), frames) }
  end

  def count(&filter) = select(&filter).sum(&:count)
  def total(&filter) = select(&filter).sum(&:amount)
  def select(&filter) = filter ? samples.select(&filter) : samples
  def names = samples.flat_map(&:names).uniq

  # The percentage of the total that lies in samples for which the block is true.
  def share(&filter) = 100.0 * total(&filter) / total

  # The percentage of all frames of all samples that have no name.
  def unresolved_percent
    100.0 * samples.sum { |s| s.count * s.names.count("(unresolved)") } / samples.sum { |s| s.count * s.frames.size }
  end

  private

  def decode_frames(top)
    mappings, locations, functions = [3, 4, 5].map { |n| top[n].map { fields(_1) }.to_h { [_1[1].first, _1] } }
    locations.transform_values do |location|
      line = fields(location[4].first)
      function = functions.fetch(line[1].first)
      mapping = mappings.fetch(location[2].first)
      Frame.new(text(function, 2), text(function, 4), line[2].first || 0, function[5].first || 0, text(mapping, 5)).tap do |frame|
        frame.address = location[3].first || 0
        frame.build_id = text(mapping, 6)
      end
    end
  end

  def decode_sample(sample, frames)
    values = numbers(sample[2])
    labels = sample[3].map { fields(_1) }.to_h { [text(_1, 1), _1[2].any? ? text(_1, 2) : _1[3].first || 0] }
    Sample.new(numbers(sample[1]).map { frames.fetch(_1) }, values.first, values.last, labels)
  end

  def text(message, number) = strings.fetch(message[number].first || 0)

  # A repeated number field, packed or not.
  def numbers(values)
    values.flat_map do |value|
      next value if value.is_a?(Integer)

      value.bytes.slice_after { _1 < 128 }.map { |bytes| bytes.reverse.reduce(0) { |n, b| n << 7 | b & 127 } }
    end
  end

  # Field number => values, for the two wire types that pprof uses.
  def fields(bytes)
    result = Hash.new { |hash, number| hash[number] = [] }
    position = 0
    until position == bytes.bytesize
      key, position = varint(bytes, position)
      value, position = varint(bytes, position)
      value, position = bytes.byteslice(position, value), position + value if key & 7 == 2
      result[key >> 3] << value
    end
    result
  end

  def varint(bytes, position)
    value = shift = 0
    while (byte = bytes.getbyte(position)) >= 128
      value |= (byte & 127) << shift
      shift += 7
      position += 1
    end
    [value | byte << shift, position + 1]
  end
end
