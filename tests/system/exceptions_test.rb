# frozen_string_literal: true

require_relative "support/events"

class ExceptionsTest < EventsTest
  RAISES = { %w[Payments::Declined Object#decline] => 3, %w[ArgumentError Object#parse] => 2,
             %w[ZeroDivisionError Object#divide] => 1 }.freeze

  def raises(profile) = counts(profile) { [_1.labels["tid"], _1.labels["exception"], _1.names.grep(/\AObject#/).first] }

  # Two threads and a fork make the same raises.
  def assert_raises_of(profile, size, within: 0)
    tids = profile.samples.map { _1.labels["tid"] }.uniq
    assert_equal 3, tids.size
    assert_counts tids.product(RAISES.to_a).to_h { |tid, (key, n)| [[tid, *key], n * size] }, raises(profile), within: within
  end

  on [*Rubies::PLAIN - [Rubies::PLAIN[-2]], *Rubies::BUILT, *Rubies::JITS.last(2)], "counts raises exactly" do |ruby|
    job, recording = record_job(ruby, "exceptions", 100)
    assert_raises_of recording.profile, 100
    assert_equal({ job.pid => 1200, job.child => 600 }, counts(recording.profile) { _1.labels["pid"] })
    assert_equal({ line_of("raise Payments") => 900 },
                 counts(recording.profile) { _1.frames[0].line if _1.names[0] == "Object#decline" })
    assert_equal [0, 0], recording.stats.values_at("unwalked_events", "lost_samples")
    refute_match(/warning/, recording.err)
  end

  on Rubies::SYSTEM, "samples a storm and says so" do |ruby|
    _, recording = record_job(ruby, "exceptions", 15_000)
    assert_raises_of recording.profile, 15_000, within: 0.05
    assert_operator recording.stats["unwalked_events"], :>, 200_000
    assert_match(/too many exceptions .* sampled/, recording.err)
  end

  ODD_RAISES = <<~RUBY
    $stdin.gets
    seen = Hash.new(0)
    trace = TracePoint.new(:raise) { |point| seen[point.raised_exception.class.name || "#<Class>"] += 1 }
    def quietly; yield; rescue Exception; end
    trace.enable
    quietly { raise }
    quietly { begin; raise IOError; rescue; raise; end }
    quietly { raise KeyError.new.extend(Comparable) }
    quietly { raise Class.new(StandardError) }
    quietly { File.open("/nowhere") }
    quietly { nil.missing }
    quietly { exit }
    quietly { [].each.next }
    quietly { Thread.new { Thread.current.report_on_exception = false; raise EOFError }.join }
    catch(:no_raise) { throw :no_raise }
    trace.disable
    puts seen.map { |pair| pair.join("=") }.join(" ")
    $stdout.flush
    $stdin.read
  RUBY

  on Rubies::ERAS, "sees what a TracePoint sees" do |ruby|
    IO.popen([*ruby.command, *code("puts; $stdout.flush; #{ODD_RAISES}")], "r+") do |pipe|
      pipe.gets
      recorder = start_recorder(pipe.pid, "-m", "exceptions")
      pipe.puts
      seen = pipe.gets.split.to_h { |pair| pair.split("=").then { [_1, _2.to_i] } }
      finish(recorder)
      assert_operator seen.size, :>=, 9
      assert_equal seen, counts(recorded.profile) { _1.labels["exception"] }
    end
  end

  def test_top_and_native_frames
    pid = start_ready(*Rubies::SYSTEM.command, *code("def parse = (Integer('x') rescue sleep 0.002); puts; $stdout.flush; 20_000.times { parse }"))
    assert_match(/ArgumentError/, rbpf!("top", "-p", pid, "-m", "exceptions", "--by", "exception", "-i", "300ms", "-d", 0.5).out)
    profile = record("--native", "-m", "exceptions", "-p", pid, "-d", 0.7, rate: 99).profile
    assert(profile.samples.any? { _1.names.join(";").match?(/rb_exc_raise;.*Kernel#Integer;Object#parse/) }, profile.names.inspect)
  end

  # The kernel sees one file where each mount shows another.
  def test_counts_once_through_overlay_mounts
    ruby = needs_ruby(Rubies::BUILT.first)
    needs(File.read("/proc/filesystems").include?("overlay"), "the kernel has no overlayfs")
    FileUtils.mkdir(%w[empty mount].map { scratch(_1) })
    mount = "mount -t overlay none -o lowerdir=#{File.dirname(ruby.path)}:#{scratch("empty")} #{scratch("mount")}"
    jobs = Array.new(2) do
      start_job(ruby.dup.tap { _1.path = scratch("mount/ruby") }, "exceptions", 10,
                wrapper: ["unshare", "-m", "sh", "-c", "#{mount} && exec \"$@\"", "sh"])
    end
    recorder = start_recorder(jobs.map(&:pid).join(","), "-m", "exceptions")
    jobs.each(&:run)
    finish(recorder)
    assert_equal 2 * 180, recorded.profile.count
  end

  def test_leaves_no_breakpoint_when_killed
    ruby = needs_ruby(Rubies::BUILT.first)
    own = ruby.dup.tap { FileUtils.cp(ruby.path, _1.path = scratch("ruby")) }
    job = start_job(own, "exceptions", 10)
    range = File.read("/proc/#{job.pid}/maps")[/^(\h+-\h+) r-xp .*ruby$/, 1].split("-").map(&:hex)
    text = -> { File.binread("/proc/#{job.pid}/mem", range[1] - range[0], range[0]).hash }
    before = text.call
    assert_match(/^ok +modes .*exceptions/, rbpf!("doctor", "-p", job.pid).out)
    recorder = start_recorder(job.pid, "-m", "exceptions")
    refute_equal before, text.call
    stop(recorder)
    eventually("the breakpoint to go") { text.call == before }
    assert_equal 2, job.run.size
  end

  def test_refuses_a_build_with_no_probe_point
    ruby = needs_ruby(Rubies::BUILT.first)
    File.binwrite(scratch("ruby"), File.binread(ruby.path).gsub("Exception `%", "Excepshun `%"), perm: 0o755)
    job = start_job(ruby.dup.tap { _1.path = scratch("ruby") }, "exceptions", 1)
    assert_refused rbpf(*record_options, "-m", "exceptions", "-p", job.pid), 1, /function that raises cannot be found/
    refute_path_exists scratch("out.pb.gz")
    report = rbpf!("doctor", "-p", job.pid).out
    assert_match(/^ok +modes +cpu, (?!.*exceptions).*syscalls\n(.*\n)?no +exceptions .*cannot be found/, report)
  end
end
