# frozen_string_literal: true

# Runs frame_kinds.rb under stackprof, and saves the stacks that it saw in `spin`, innermost frame first.
require "stackprof"

result = StackProf.run(mode: :wall, interval: 500, raw: true) { load "#{__dir__}/frame_kinds.rb" }
raw = result[:raw].dup
stacks = []
stacks << raw.shift(raw.shift + 1)[0..-2].reverse.map { |id| result[:frames][id][:name] } until raw.empty?
File.binwrite("stackprof", Marshal.dump(stacks.select { |names| names.include?("Object#spin") }))
