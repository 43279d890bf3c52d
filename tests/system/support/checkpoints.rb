# frozen_string_literal: true

# Compares a recording with what Ruby itself said at each of a workload's checkpoints.
module Checkpoints
  Stop = Struct.new(:expected, :locations, :frames)

  # Each checkpoint with its sampled callers, innermost first. All its samples must agree.
  def stops(profile, path = scratch("checkpoints"))
    by_thread = profile.samples.select { _1.include?("Object#spin") }.group_by { _1.labels["thread"] }
    Marshal.load(File.binread(path)).map do |name, (expected, locations)|
      stacks = by_thread.fetch(name) { flunk "no sample at #{name}" }.map { |sample| sample.frames.drop(sample.names.index("Object#checkpoint") + 1) }
      assert_equal 1, stacks.uniq.size, name
      Stop.new(expected, locations, stacks.first)
    end
  end

  # Before 3.4, labels have no class, and a rescue clause is a frame of its own.
  def assert_matches_caller(stop, ruby)
    frames = stop.frames.dup
    locations = ruby.since?("3.4") ? stop.locations : merge_clauses(stop.locations)
    shown = ->(frame) { ruby.since?("3.4") ? frame.name : frame.name.sub(/[[:upper:]][[:word:]:]*[#.]/, "") }
    locations.each do |label, path, line|
      label = label.sub(/___?\d{6,}_\d+\z/, "")
      frames.shift while frames.first&.file&.start_with?("<internal:") && shown[frames.first] != label
      frame = frames.shift
      refute_nil frame, "#{label} is missing from #{stop.frames.map(&:name)}"
      assert_equal label, shown[frame], "in #{stop.frames.map(&:name)}"
      # Ruby gives these their caller's place.
      next if frame.kind == "[cfunc]" || frame.file.start_with?("<internal:")

      assert_equal [path, line], [frame.file, frame.line], label
    end
    assert_empty frames
  end

  def assert_frame_kinds(profile, ruby)
    all = stops(profile)
    assert_operator all.size, :>, 100
    all.each do |stop|
      assert_equal stop.expected, stop.frames.first(stop.expected.size).map(&:name)
      assert_matches_caller(stop, ruby)
    end
  end

  private

  def merge_clauses(locations)
    kept = locations.reject.with_index { |_, i| i.positive? && locations[i - 1][0].match?(/\A(rescue|ensure) in /) }
    kept.map { |label, *place| [label.sub(/\A((rescue|ensure) in )+/, ""), *place] }
  end
end
