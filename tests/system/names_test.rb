# frozen_string_literal: true

require_relative "support/checkpoints"
require_relative "support/recording"

class NamesTest < RecordingTest
  include Checkpoints

  on Rubies::ALL, "every kind of frame" do |ruby|
    assert_frame_kinds record("--", *ruby.command, "--disable-gems", workload("frame_kinds.rb")).profile, ruby
  end

  on Rubies::PLAIN.values_at(0, 2, 3, 5, 7), "a real gem" do |ruby|
    all = stops(record("--", *ruby.command, workload("real_gem.rb")).profile)
    assert_equal 100, all.size
    assert_operator all.flat_map(&:frames).map(&:name).uniq.grep(/RDoc/).size, :>, 40
    all.each { assert_matches_caller(_1, ruby) }
  end

  on Rubies::SYSTEM, "stackprof's style agrees with stackprof" do |ruby|
    needs system(ruby.path, "-rstackprof", "-e", "", err: File::NULL), "ruby-stackprof is not installed"
    profile = record("--names", "stackprof", "--", ruby.path, workload("stackprof_stacks.rb")).profile
    # stackprof has addresses in names, and repeats a frame for a rescue clause, a C block and the VM's dummy.
    callers = lambda do |names|
      names.drop(names.index("Object#checkpoint")).map { _1.gsub(/:0x\h+/, "").force_encoding("UTF-8") }.chunk(&:itself).map(&:first)
    end
    theirs = Marshal.load(File.binread(scratch("stackprof"))).map(&callers).uniq
    ours = stops(profile).map { callers[["Object#checkpoint", *_1.frames.map(&:name)]] }.uniq
    assert_operator theirs.size, :>, 30
    assert_empty theirs.map { _1 - ["Enumerable#each_with_index"] } - ours.map { _1 - ["Enumerable#each_with_index"] }
    assert_equal theirs.flatten.uniq.sort, ours.flatten.uniq.sort
  end

  on Rubies::PLAIN, "a method's place" do |ruby|
    path = script("place.rb", "\n\ndef work\n\n  spin 0.03\nend\nwork\n")
    frames = record("--", *ruby.command, *code("load 'place.rb'")).profile.samples.flat_map(&:frames)
    assert_equal [[path, 5, 3, "[ruby]"]], frames.select { _1.name == "Object#work" }.map { _1.to_a.drop(1) }.uniq
    assert_equal [["<cfunc>", 0, 0, "[cfunc]"]], frames.select { _1.name == "Kernel#load" }.map { _1.to_a.drop(1) }.uniq
  end

  on Rubies::PLAIN, "collection is charged to the stack that caused it" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY)).profile
      KEPT = Array.new(100_000) { |i| [i] }
      def litter; 150_000.times { [1, 2, 3].dup }; end
      def collect; GC.start; end
      def compact; spin 0.02; GC.compact; end # A method cannot be read while objects move, so it is seen before.
      def compute; spin 0.02; end
      4.times { litter; collect; compute; compact if GC.respond_to?(:compact) }
    RUBY
    leaves = ->(name) { profile.select { _1.include?(name) && _1.include?("(garbage collection)") }.map { _1.names.first(2) } }
    assert_includes leaves["Object#litter"], ["(sweeping)", "(garbage collection)"]
    assert_includes leaves["Object#collect"], ["(marking)", "(garbage collection)"]
    assert_includes leaves["Object#compact"], ["(compacting)", "(garbage collection)"] if ruby.since?("3.0")
    assert_empty leaves["Object#compute"]
    collecting = profile.select { _1.include?("Object#collect") }
    assert_operator collecting.select { _1.include?("(garbage collection)") }.sum(&:count), :>, 0.9 * collecting.sum(&:count)
  end

  on Rubies::ERAS, "odd names stay text in every format" do |ruby|
    script("line\nbreak;\e[31m.rb", "def in_odd_file; spin 0.02; end")
    formats = %w[folded txt html svg speedscope.json firefox.json callgrind]
    profile = record(*formats.flat_map { ["-o", "odd.#{_1}"] }, "--", *ruby.command, *code(<<~'RUBY')).profile
      load "line\nbreak;\e[31m.rb"
      in_odd_file
      eval("def \x82\xA0; spin 0.02; end; \x82\xA0".dup.force_encoding("Shift_JIS"))
      eval("def bad\xFF\xFE; spin 0.02; end; bad\xFF\xFE".b)
      eval("def #{"long" * 250}; spin 0.02; end; #{"long" * 250}")
      Struct.new(:"a;b\nc\e[2J").new(1).then { |s| Thread.new { Thread.current.name = "t;\e]0;x\a\n"; spin 0.02 }.join }
      RubyVM::InstructionSequence.compile("spin 0.02", "f;\xFF\r\n").eval
    RUBY
    assert_empty ['Object#\x82\xA0', 'Object#bad\xFF\xFE', "Object##{"long" * 250}"] - profile.names
    assert_includes profile.samples.map { _1.labels["thread"] }, 't;\x1B]0;x\x07\x0A'
    assert_includes profile.samples.flat_map(&:frames).map(&:file), scratch('line\x0Abreak;\x1B[31m.rb')
    [*profile.strings, *formats.map { File.read(scratch("odd.#{_1}"), encoding: "UTF-8") }].each do |text|
      assert_predicate text, :valid_encoding?
      refute_match(/[\e\a\r]/, text)
    end
    assert_equal profile.count, File.readlines(scratch("odd.folded")).sum { Integer(_1[/ (\d+)$/, 1]) }
  end
end
