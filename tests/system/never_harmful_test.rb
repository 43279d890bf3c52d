# frozen_string_literal: true

require_relative "support/recording"

class NeverHarmfulTest < RecordingTest
  def bpf_objects(pid)
    Dir["/proc/#{pid}/fdinfo/*"].flat_map { File.read(_1).scan(/^(prog|map|link)_id:\s*(\d+)/) }.uniq.tap { refute_empty _1 }
  end

  def assert_gone(objects)
    bpftool = needs(which("bpftool") || Dir["/usr/sbin/bpftool"].first, "bpftool is not installed")
    eventually("the BPF objects to go") do
      live = %w[prog map link].flat_map { |kind| JSON.parse(execute!(bpftool, "-j", kind).out).map { [kind, _1["id"].to_s] } }
      (objects & live).empty?
    end
  end

  def test_no_wait_is_cut_short_even_by_killing_rbpf
    target = start(SYSTEM_RUBY, workload("sleeper.rb"), out: scratch("said"))
    eventually("the sleeper") { File.size?(scratch("said")) }
    recorder = start_recorder(target, rate: 10_000)
    let_work target, 0.5
    finish recorder
    assert_operator recorded.profile.count, :>, 2500

    victim = start_recorder(target, name: "killed", rate: 10_000)
    objects = bpf_objects(victim)
    stop victim
    assert_gone objects
    let_work target, 0.05
    FileUtils.touch(scratch("stop"))
    finish target, nil
    assert_equal "started\nfinished\n", File.read(scratch("said"))
    assert_equal ["killed.log"], Dir.children(scratch).grep(/killed|tmp/)
  end

  def test_eight_at_once_again_and_again
    target = start_spinner
    objects = Array.new(4) do
      recorders = Array.new(8) { |i| Thread.new { start_recorder(target, name: "r#{i}", rate: 499) } }.map(&:value)
      let_work target, 0.25
      recorders.flat_map { bpf_objects(_1) }.tap do
        Process.kill(:INT, *recorders)
        recorders.each { finish _1, nil }
        8.times { assert_spinner recorded("r#{_1}").profile }
      end
    end
    assert_gone objects.flatten(1)
  end

  def test_a_rate_past_the_limit_is_lowered
    recording = record("--", SYSTEM_RUBY, *code("spin 2; puts thread_time"), rate: 500_000)
    assert_match(/500000 Hz would eat the target's CPU; sampling at \d+ Hz/, recording.err)
    assert_in_epsilon recording.out.to_f, recording.profile.total / 1e9, 0.05
  end

  def test_a_rate_that_deep_stacks_make_costly_is_lowered
    program = code("def deep(n); n == 0 ? spin(1.5) : deep(n - 1); end; deep(9000); puts thread_time")
    recording = record("--max-depth", 16_384, "--", SYSTEM_RUBY, *program, rate: 10_000)
    assert_match(/took \d+% of the target's CPU; sampling at \d+ Hz/, recording.err)
    assert_operator recording.stats["rate_hz"], :<, 5000
    assert_in_epsilon recording.out.to_f, recording.profile.total / 1e9, 0.1
  end

  # The honest process runs code that rbpf has not seen until the other has done its worst.
  %w[cyclic_environment cyclic_parents huge_label huge_line_table huge_stack userfaultfd hung_file].each do |how|
    define_method("test_a_target_with_#{how}_does_not_affect_another") do
      needs File.exist?("/dev/fuse"), "there is no /dev/fuse" if how == "hung_file"
      hostile = start("unshare", "-m", SYSTEM_RUBY, workload("hostile.rb"), how, out: scratch("said"))
      honest = start_ready(SYSTEM_RUBY, *code("def later; spin 0.01; end; puts; $stdout.flush; sleep 0.01 until File.exist?('later'); 6000.times { later }"))
      eventually("the hostile process") { File.size?(scratch("said")) }
      recorder = start_recorder("#{hostile},#{honest}", rate: 499)
      # Otherwise rbpf might read the method while it is still sound.
      Process.kill(:STOP, recorder)
      FileUtils.touch(scratch("go"))
      eventually("the corruption") { File.read(scratch("said")).include?("corrupted") }
      Process.kill(:CONT, recorder)
      let_work hostile, 0.1
      FileUtils.touch(scratch("later"))
      let_work honest, 0.3
      assert_operator File.read("/proc/#{recorder}/status")[/VmHWM:\s*(\d+)/, 1].to_i, :<, 50_000, "kB"
      Process.kill(:INT, recorder)
      eventually("the profile", seconds: 5) { File.exist?(scratch("out.json")) }
      stop hostile
      finish recorder, nil

      own, other = recorded.profile.samples.partition { _1.labels["pid"] == honest }
      assert_operator own.select { _1.include?("Object#later") }.sum(&:amount), :>, 0.25e9
      assert_operator own.select { _1.include?("(unresolved)") }.sum(&:count), :<=, 1
      damaged = other.select { how == "huge_line_table" ? _1.frames.any? { |f| f.name == "Object#victim" && f.line.zero? } : _1.include?("(unresolved)") }
      refute_empty damaged
    end
  end

  def test_malformed_libraries_beside_a_real_ruby
    impostor = compile("impostor.c")
    real = File.binread(Rubies::SYSTEM.libruby)
    random = Random.new(3)
    damaged = lambda do |range|
      real.dup.tap { |bytes| 200.times { bytes.setbyte(random.rand(range), random.rand(256)) } }
    end
    files = [real, real[0, 100_000], "", damaged[16...1000], damaged[(real.size - 2000)...real.size], damaged[1000...300_000]]
    commands = files.each_with_index.map { |bytes, i| "#{impostor} #{script("libruby#{i}.so", bytes)}" }
    File.truncate(script("libruby-sparse.so", real[0, 60].ljust(64, "\0")), 1 << 36)
    commands << "#{impostor} libruby-sparse.so"
    recording = record("--", SYSTEM_RUBY, *code("def work; spin 0.05; end; ARGV.each { |command| spawn(command); work; Process.wait }"), *commands)
    assert_equal 7, recording.out.scan("mapped").size
    # They spin for 0.35 s in all. Only their exec counts, as the end of a forked Ruby.
    assert_operator recording.profile.total { _1.labels["thread"] == "impostor" }, :<, 0.05e9
    assert_in_epsilon 0.35e9, recording.profile.total { _1.include?("Object#work") }, 0.05
  end
end
