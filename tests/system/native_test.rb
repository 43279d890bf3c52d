# frozen_string_literal: true

require_relative "support/checkpoints"
require_relative "support/native"

# Where --native puts frames. native_symbols_test.rb has what it calls them.
class NativeTest < NativeRecordingTest
  include Checkpoints

  YJIT = Rubies::JITS[-2]
  WORK = ["NativeWork.work", "work", "helper", "burn"].freeze
  CALL_BACK = ["NativeWork.call_back", "call_back", "yield_helper"].freeze
  # For each case of native_cases.rb, its one stack that ends in `burn`.
  STACKS = {
    "Object#direct" => WORK,
    "Object#called_back" => [*CALL_BACK, "block in Object#called_back", *CALL_BACK, "block (2 levels) in Object#called_back", *WORK],
    "Object#relayed" => ["NativeWork.relay", "relay", "relay_helper", *WORK],
    "Object#in_fiber" => ["Fiber#resume", "block in Object#in_fiber", *CALL_BACK, "block (2 levels) in Object#in_fiber", *WORK],
    "Object#aligned" => ["NativeWork.aligned", "aligned", "burn"],
    "Object#nested" => [*[*CALL_BACK, "block in Object#nested", "Object#nested"] * 60, *WORK]
  }.freeze

  def burning(name, profile)
    stacks = stacks_from(name, profile).map { |frames, _| frames.drop(1).map { _1.name.sub(/\A(heavy|light)_/, "") } }
    stacks.select { _1.last == "burn" }.uniq
  end

  def percent_of(name, profile)
    stacks = stacks_from(name, profile)
    100.0 * stacks.sum { |frames, count| yield(frames) ? count : 0 } / stacks.sum(&:last)
  end

  on [*Rubies::PLAIN - [Rubies::PLAIN[-2]], *Rubies::JITS - [Rubies::JITS[-3]], *Rubies::BUILT], "C and Ruby calling each other" do |ruby|
    # New code costs some samples however long the run, and a JIT makes more of it.
    length = ruby.options.any?(/jit/) ? 0.1 : 0.04
    command = [*ruby.command, "--disable-gems", "-r", build_extension, workload("native_cases.rb"), length]
    profile, stats = *record_native(*command)
    # A JIT's memory is unknown until its first code has been met.
    profile.samples.reject! { _1.include?("(unknown native code)") } if ruby.options.any?(/jit/)
    STACKS.each { |name, stack| assert_equal [stack], burning(name, profile), name }
    # Time in the interpreter or in compiled Ruby is the method's own.
    assert_operator percent_of("Object#only_ruby", profile) { _1.size == 1 }, :>, 80
    collecting = percent_of("(garbage collection)", profile) { |frames| frames.count { _1.kind.include?("ruby") } > 1 }
    assert_operator collecting, :>, 50
    assert_operator profile.unresolved_percent, :<, 0.1
    # musl has no unwind data.
    next if ruby.name == "musl"

    in_handler = burning("Object#in_handler", profile).map { [*_1.first(2), *_1.last(2)] }.uniq
    assert_equal [["NativeWork.in_handler", "in_handler", "handler", "burn"]], in_handler
    assert_equal [%w[thread_main burn]], burning("(native thread)", profile).map { _1.last(2) }.uniq
    assert_operator percent_of("Object#in_vdso", profile) { |frames| frames.last.kind == "[vdso]" }, :>, 10
    assert_operator percent_of("Object#in_vdso", profile) { |frames| frames[2]&.name == "read_clock" }, :>, 90
    assert_unwound stats, 98
  end

  on [Rubies::SYSTEM, YJIT], "two static helpers that work 3:1" do |ruby|
    profile = record_code(<<~RUBY, ruby: ruby.with("", *ruby.options, "-r", build_extension), rate: 7999).profile
      def descend(depth); depth > 1 ? descend(depth - 1) : NativeWork.work(5000 + rand(30_000)); end
      [10, 300].each { |depth| work_for(0.5) { descend(depth) } }
    RUBY
    [10, 300].each do |depth|
      samples = profile.select { _1.names.count("Object#descend") == depth }
      heavy, light = %w[heavy_helper light_helper].map do |helper|
        samples.select { _1.names.each_cons(4).include?([helper, "work", "NativeWork.work", "Object#descend"]) }.sum(&:amount)
      end
      assert_operator heavy + light, :>, 0.9 * samples.sum(&:amount)
      assert_in_delta 75, 100.0 * heavy / (heavy + light), 3
    end
  end

  on [Rubies::SYSTEM, YJIT], "the Ruby stack is the same as without it" do |ruby|
    profile = record("--native", "--", *ruby.command, "--disable-gems", workload("frame_kinds.rb")).profile
    assert_operator profile.share { |sample| sample.frames.any? { _1.kind.start_with?("/") } }, :>, 20
    profile.samples.each { |sample| sample.frames.select! { RUBY_KINDS.include?(_1.kind) } }
    assert_frame_kinds profile, ruby
  end

  def test_the_kernel_under_a_write
    profile = record_code(<<~RUBY).profile
      File.open("written", "w") { |file| text = "x" * (1 << 20); work_for(0.15) { file.write(text); file.rewind } }
    RUBY
    writing = profile.select { _1.include?("IO#write") }
    # From the root: Ruby, the C library, the system call.
    in_order = writing.select { _1.frames.reverse.map { |frame| "#{frame.kind} #{frame.name}" }.join("\n").match?(/IO#write$.*libc\S+ \w*write$.*^\[kernel\] vfs_write$/m) }
    assert_operator in_order.sum(&:count), :>, 0.8 * writing.sum(&:count)
    assert_equal [0], profile.samples.flat_map(&:frames).select { _1.kind == "[kernel]" }.map(&:address).uniq
  end

  def test_regexps_and_the_allocator
    profile = record_code(<<~RUBY).profile
      def allocate; String.new(capacity: 2000).clear; end
      work_for(0.05) { ("ab" * 100 + "!c").match?(/(a|b)+[cd]/) }
      work_for(0.1) { 100.times { allocate } }
    RUBY
    assert_operator percent_of("String#match?", profile) { |frames| frames.any? { _1.name.start_with?("onig_") } }, :>, 80
    assert_operator percent_of("Object#allocate", profile) { |frames| frames.any? { _1.name == "malloc" } }, :>, 1
  end

  def test_a_library_loaded_later_and_forks_that_load_different_ones
    build_extension("-Dheavy_helper=first_helper", "-DInit_native_work=Init_first", name: "first.so")
    build_extension("-Dheavy_helper=other_helper", "-DInit_native_work=Init_other", name: "other.so")
    profile = record_code(<<~RUBY).profile
      def work; work_for(0.3) { NativeWork.work(20_000) }; end
      def in_parent; require "./first.so"; work; end
      def in_child; require "./other.so"; work; end
      def in_heir; work; end
      child = fork { in_child }
      in_parent
      Process.wait(child)
      Process.wait(fork { in_heir })
    RUBY
    { "in_parent" => "first_helper", "in_child" => "other_helper", "in_heir" => "first_helper" }.each do |method, helper|
      assert_equal [helper], profile.select { _1.include?("Object##{method}") }.flat_map(&:names).grep(/(first|other)_helper/).uniq
      assert_operator percent_of("Object##{method}", profile) { |frames| frames.any? { _1.name == helper } }, :>, 30, method
    end
  end

  def test_missing_and_malformed_unwind_data_costs_no_ruby_frame
    bare = build_extension("-fno-asynchronous-unwind-tables", "-DInit_native_work=Init_bare", name: "bare.so")
    broken = build_extension
    offset, size = execute!("readelf", "-SW", broken).out.match(/\.eh_frame +\w+ +\h+ (\h+) (\h+)/).captures.map { _1.to_i(16) }
    File.binwrite(broken, Random.new(1).bytes(size - 24), offset + 24)
    [bare, broken].each do |library|
      profile, stats = *record_code("def work; NativeWork.work(20_000); end; require '#{library}'; work_for(0.15) { work }")
      assert_equal [["NativeWork.work", "(unknown native code)", "burn"]], burning("Object#work", profile)
      assert_operator profile.share { _1.include?("Object#work") && _1.names.last == "<main>" }, :>, 80
      assert_equal profile.count { _1.include?("(unknown native code)") }, stats["failed_native_unwinds"]
      assert_match(/native stacks not unwound: \d+ of/, rbpf!("report", "out.pb.gz").out)
    end
  end

  def test_past_max_depth_the_leaf_keeps_its_native_frames
    profile, stats = *record_code(<<~RUBY, options: ["--max-depth", 20])
      require "#{build_extension}"
      def nested(depth); depth.zero? ? NativeWork.work(20_000) : NativeWork.call_back { nested(depth - 1) }; end
      work_for(0.15) { nested(30) }
    RUBY
    assert_equal [["Object#nested", *WORK]], burning("(truncated)", profile).map { _1.last(5) }.uniq
    assert_operator stats["partial_native_unwinds"], :>, 50
  end

  def test_a_thread_that_waits_in_wall_mode
    profile = record_code("reader, _writer = IO.pipe; 10.times { IO.select([reader], [], [], 0.02) }", options: %w[-m wall], rate: 499).profile
    assert_operator percent_of("IO.select", profile) { _1.last.name.match?(/select|poll/) && _1.last.kind.include?("libc") }, :>, 80
  end

  def test_the_modes_of_events
    workload = "def act = (File.open('/none') rescue String.new * 2); work_for(0.15) { 100.times { act } }"
    { "exceptions" => /\Arb_(syserr|sys_fail|exc_raise)/, "syscalls" => /open/, "alloc" => /\Arb_/ }.each do |mode, name|
      profile, stats = *record_code(workload, options: ["-m", mode], rate: 99)
      assert_operator percent_of("Object#act", profile) { |frames| frames.any? { _1.kind.start_with?("/") && _1.name.match?(name) } }, :>, 50, mode
      assert_unwound stats, 90
    end
  end

  def test_nothing_of_it_is_in_the_kernel_without_the_option
    target = start_spinner
    maps = [[], ["--native"]].map do |options|
      recorder = start_recorder(target, *options, rate: 99)
      ids = Dir["/proc/#{recorder}/fdinfo/*"].filter_map { File.read(_1)[/^map_id:\s*(\d+)/, 1] if File.exist?(_1) }
      all = JSON.parse(execute!("/usr/sbin/bpftool", "-j", "map").out)
      finish recorder
      all.select { ids.include?(_1["id"].to_s) }.map { _1["name"] }.grep(/native|unwind/)
    end
    assert_empty maps.first
    assert_includes maps.last, "unwinders"
  end
end
