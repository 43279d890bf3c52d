# frozen_string_literal: true

# Writes protocol buffers, from fields by number.
module Protobuf
  def message(fields)
    fields.flat_map { |number, values| Array(values).map { field(number, _1) } }.join.b
  end

  def field(number, value)
    return varint(number << 3) + varint(value) if value.is_a?(Integer)

    varint(number << 3 | 2) + varint(value.bytesize) + value.b
  end

  def varint(number) = number.digits(128).then { |*low, high| [*low.map { _1 | 128 }, high].pack("C*") }
end
