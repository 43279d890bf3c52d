# frozen_string_literal: true

require_relative "support/checkpoints"
require_relative "support/recording"

# Snapshots of live processes and of their core dumps, against what Ruby itself says of its threads.
class SnapshotTest < RecordingTest
  include Checkpoints

  Frame = Struct.new(:name, :file, :line) do
    def kind = file == "<cfunc>" ? "[cfunc]" : "[ruby]"
  end

  MN = Rubies::PLAIN.values_at(4, 7).map { Interpreter.new("#{_1.name} M:N", _1.version, _1.path, []) }
  LEAVES = [[], %w[Thread::Queue#push], %w[Left#outer], %w[Left#inner Left#outer], %w[Kernel#rand Left#inner Left#outer],
            %w[Right#first], %w[Right#second Right#first], %w[Kernel#rand Right#second Right#first]].freeze
  NOBODY = %w[setpriv --reuid=65534 --regid=65534 --clear-groups].freeze

  on Rubies::PLAIN + Rubies::BUILT + Rubies::JITS.values_at(0, -2, -1) + MN, "live and dumped" do |ruby|
    pid = start_threads(ruby, hogs: 2)
    process = settled(pid) { |found| found["threads"].any? { _1["holds_gvl"] } && states(found, /hog/).include?("gvl") }
    assert_equal [pid, []], process.values_at("pid", "notes")
    assert_whole process, ruby
    assert_equal [false], process["threads"].map { _1["approximate"] }.uniq
    unless MN.include?(ruby)
      assert_empty process["threads"].map { _1["tid"].to_s } - Dir.children("/proc/#{pid}/task")
    end

    dumped, result = snapshot("--core", dump(pid))
    assert_equal [pid, ""], [dumped["pid"], result.err]
    assert_whole dumped, ruby
    assert_equal(*[process, dumped].map { |side| side["threads"].select { _1["state"] == "blocked" }.map { _1.values_at("tid", "frames") } })
  end

  on Rubies::ERAS, "an idle process, stopped or not" do |ruby|
    pid = start_threads(ruby)
    process = settled(pid)
    assert_waiters process, ruby
    assert_equal [["blocked", false]], process["threads"].map { _1.values_at("state", "holds_gvl") }.uniq
    pause pid
    assert_equal process.merge("stopped" => true), snapshot("-p", pid)[0]
    assert_match(/^State:\tT/, File.read("/proc/#{pid}/status"))
  end

  on Rubies::PLAIN.values_at(1, 2, 7) + Rubies::JITS.first(1), "stopped at any instruction" do |ruby|
    pid = start_threads(ruby, hogs: 1)
    settled(pid)
    10.times do
      pause pid
      process, = snapshot("-p", pid)
      assert_equal ["running", false], thread(process, "hog 0").values_at("state", "approximate")
      assert_includes LEAVES, leaf_of(thread(process, "hog 0"))
      Process.kill(:CONT, pid)
      let_work pid, 0.002
    end
  end

  def test_the_text_groups_equal_stacks
    pid = start_threads(Rubies::SYSTEM, hogs: 1)
    settled(pid)
    pause pid
    heading, *groups = rbpf!("snapshot", "-p", pid).out.split("\n\n")
    assert_match(/\AProcess #{pid} \(ruby\), Ruby #{RUBY_VERSION}, stopped: \d+ threads \(1 running, /, heading)
    assert_match(/\Arunning  "hog 0" \(tid \d+, holds the GVL\)\n/, groups.first)
    pool = groups.grep(/Pool#serve/)
    assert_equal 1, pool.size
    assert_match(/\Ablocked  3 threads: "pool 0" \(tid \d+\), "pool 1" .*"pool 2" [^\n]*\n    Thread::Queue#pop\n/m, pool[0])
    assert_includes pool[0], "\n    block in Pool#serve  #{workload("parked_threads.rb")}:8\n"
  end

  def test_no_thread_is_woken
    pid = start_threads(Rubies::SYSTEM)
    settled(pid)
    switches = -> { Dir["/proc/#{pid}/task/*/status"].to_h { [_1, File.read(_1).scan(/ctxt_switches.*/)] } }
    eventually("a snapshot that leaves every count as it was") { switches.call.then { snapshot("-p", pid) && _1 == switches.call } }
  end

  def test_a_thread_that_waits_for_a_cpu
    cpu = ["taskset", "-c", File.read("/proc/self/status")[/Cpus_allowed_list:\s*(\d+)/, 1]]
    pid = start_threads(Rubies::SYSTEM, hogs: 1, prefix: cpu)
    start(*cpu, "timeout", 30, "sh", "-c", "while :; do :; done")
    execute!("chrt", "--idle", "--all-tasks", "--pid", 0, pid)
    hog = eventually("the hog to wait") { thread(snapshot("-p", pid)[0], "hog 0").then { _1 if _1["state"] == "runnable" } }
    assert_equal [true, false], hog.values_at("holds_gvl", "approximate")
    assert_includes LEAVES, leaf_of(hog)
  end

  def test_native_code_with_and_without_the_gvl
    pid = start_ready(SYSTEM_RUBY, "-rfiddle", "-rzlib", "-e", <<~RUBY)
      def squeeze(text) = loop { Zlib.deflate(text, 9) }
      def hog = Fiddle::Function.new(Fiddle::Handle::DEFAULT["pause"], [], 0, need_gvl: true).call
      text = Random.new(1).bytes(1 << 22).tr("^a-d", "e") * 8
      Thread.new { squeeze(text) }.tap { _1.name = "zlib"; Thread.pass until _1.stop? }
      puts; $stdout.flush; hog
    RUBY
    process = eventually("zlib to run") do
      snapshot("-p", pid)[0].then { _1 if _1["threads"].map { |thread| thread["state"] } == %w[blocked running] }
    end
    assert_equal [[true, false, "Fiddle::Function#call"], [false, false, "Zlib.deflate"]],
                 process["threads"].map { [_1["holds_gvl"], _1["approximate"], names(_1).first] }
  end

  def test_without_privileges_a_running_thread_is_approximate
    File.chmod(0o777, scratch)
    FileUtils.cp([RBPF, workload("parked_threads.rb")], scratch)
    pid = start_ready(*NOBODY, SYSTEM_RUBY, "--disable-gems", scratch("parked_threads.rb"), 1)
    real = [*LEAVES.flatten, "Object#compute", "block (2 levels) in <main>", "(unresolved)"]
    15.times do
      process, result = eventually("a hog on a CPU") do
        snapshot("-p", pid, command: [*NOBODY, scratch("rbpf")]).then { _1 if states(_1[0], /hog/) == ["running"] }
      end
      assert_waiters process, Rubies::SYSTEM
      assert_equal ["hog 0"], process["threads"].select { _1["approximate"] && _1["state"] == "running" }.map { _1["name"] }
      assert_includes names(thread(process, "hog 0")), "Object#compute"
      assert_empty names(thread(process, "hog 0")) - real
      assert_match(/warning: the stack of a running thread is approximate: .*CAP_BPF.*sudo/, result.err)
    end
    assert_refused execute(*NOBODY, scratch("rbpf"), "snapshot", "-p", start_spinner), 1, /Permission denied/
  end

  on Rubies::ERAS, "descendants, in a PID namespace and after a fork from a thread" do |ruby|
    root = start_ready("unshare", "--pid", "--fork", *ruby.command, *code(<<~RUBY))
      def child; Thread.current.name = "forker"; puts; $stdout.flush; sleep; end
      spawn("sleep", "100")
      Thread.new { fork { child } }.join
      sleep
    RUBY
    parent, child, *others = eventually("both to sleep") do
      all = JSON.parse(rbpf!("snapshot", "-p", root, "--json").out)["processes"]
      all if all.flat_map { _1["threads"] }.all? { names(_1).first == "Kernel#sleep" && _1["state"] == "blocked" }
    end
    assert_empty others
    assert_includes File.read("/proc/#{child["pid"]}/status"), "PPid:\t#{parent["pid"]}\n"
    assert_equal [["forker", child["pid"], true, "Object#child"]],
                 child["threads"].map { [*_1.values_at("name", "tid", "main"), names(_1)[1]] }
    assert_equal parent, snapshot("-p", parent["pid"], "--no-subprocesses")[0]
    assert_refused rbpf("snapshot", "-p", root, "--no-subprocesses"), 1, /\(unshare\) is not Ruby/
  end

  on Rubies::PLAIN.values_at(2, 7), "Ractors, fibers, depth and odd names" do |ruby|
    pid = start_ready(*ruby.command, "-W0", *code(<<~'RUBY'))
      def deep(n) = n.zero? ? Fiber.new { sleep }.resume : deep(n - 1)
      def elsewhere = (nil while true)
      Thread.new { deep(300) }.tap { _1.name = "a\"\\\e\xFF".b; Thread.pass until _1.stop? }
      Ractor.new { elsewhere }
      puts; $stdout.flush; sleep
    RUBY
    _, deep, other = eventually("the Ractor to run") do
      snapshot("-p", pid, "--max-depth", 8)[0]["threads"].then { _1 if _1.last["state"] == "running" && names(_1.last).any?(/elsewhere/) }
    end
    assert_equal [1, true, false], other.values_at("ractor", "holds_gvl", "approximate")
    assert_equal 'a"\\\\x1B\xFF', deep["name"]
    assert_equal ["Kernel#sleep", "block in Object#deep", "Fiber#resume", "Object#deep", "(truncated)", *["Object#deep"] * 3, "block in <main>"],
                 names(deep)
  end

  on Rubies::PLAIN.values_at(1, 2, 7) + MN.last(1), "threads that come, go and trade the GVL" do |ruby|
    pid = start_ready(*environment(ruby), *ruby.command, *code(<<~RUBY))
      def ping(from, to); to << from.pop while true; end
      def nap; sleep 0.0002 while true; end
      def brief; end
      a, b = Queue.new, Queue.new
      Thread.new { ping(a, b) }; Thread.new { ping(b, a) }; Thread.new { nap }; a << 1
      puts; $stdout.flush
      Thread.new { brief }.join while true
    RUBY
    4.times do
      threads = snapshot("-p", pid)[0]["threads"]
      assert_equal %w[Object#ping Object#ping Object#nap], threads.flat_map { names(_1).grep(/#(ping|nap)/) }
      assert_operator threads.count { _1["holds_gvl"] }, :<=, 1
      refute_includes threads.flat_map { names(_1) }, "(unresolved)"
    end
  end

  def test_a_process_that_hangs_its_readers_does_not_hide_another
    needs File.exist?("/dev/fuse"), "there is no /dev/fuse"
    honest = start_threads(Rubies::SYSTEM)
    FileUtils.touch(scratch("go"))
    root = start("sh", "-c", '"$0" -e sleep & unshare -m "$0" "$1" hung_file', SYSTEM_RUBY, workload("hostile.rb"), out: scratch("said"))
    eventually("the corruption") { File.read(scratch("said")).include?("corrupted") }
    reader = start(RBPF, "snapshot", "--json", "-p", "#{root},#{honest}", out: scratch("out"), err: scratch("err"))
    eventually("the snapshot") { File.read(scratch("out")).end_with?("]}\n") }
    stop root
    finish reader, nil
    assert_match(/warning: cannot read process \d+: its memory or its files do not answer/, File.read(scratch("err")))
    assert_waiters JSON.parse(File.read(scratch("out")))["processes"].last, Rubies::SYSTEM
  end

  def test_wrong_usage
    assert_refused rbpf("snapshot"), 2, /either a process or a core dump/
    assert_refused rbpf("snapshot", "-p", 1, "--core", "core"), 2, /either a process or a core dump/
    assert_refused rbpf("snapshot", "-p", start("sleep", 100)), 1, /is not Ruby/
    assert_refused rbpf("snapshot", "--core", "absent"), 1, /No such file/
    assert_refused rbpf("snapshot", "--core", script("empty", "")), 1, /cannot open '.*empty'/
    File.mkfifo(scratch("pipe"))
    assert_refused rbpf("snapshot", "--core", "pipe"), 1, /regular file/
    assert_refused rbpf("snapshot", "--core", "/sys/kernel/notes"), 1, /cannot open/
    assert_refused rbpf("snapshot", "--core", RBPF), 1, /is not the core dump/
    assert_refused rbpf("snapshot", "--core", dump(start_ready("sh", "-c", "echo; sleep 100; :", rlimit_core: Process::RLIM_INFINITY))), 1, /was not Ruby/
  end

  def test_a_crash_names_its_thread
    needs kernel_dumps_here?, "kernel.core_pattern sends dumps elsewhere"
    pid = start(SYSTEM_RUBY, "-rfiddle", "-e", <<~RUBY, rlimit_core: Process::RLIM_INFINITY, err: File::NULL)
      def crash = Fiddle::Pointer.new(8)[0]
      Thread.new { Thread.current.name = "culprit"; crash }.join
    RUBY
    Process.wait(pid)
    process, = snapshot("--core", Dir[scratch("core*")].first)
    assert_equal [["culprit", "running", %w[Fiddle::Pointer#[] Object#crash]]],
                 process["threads"].select { _1["signal"] }.map { [_1["name"], _1["state"], names(_1).first(2)] }
  end

  def test_a_dump_from_gdb
    pid = start_threads(Rubies::SYSTEM, hogs: 2)
    settled(pid)
    core = gcore(pid)
    process, = snapshot("--core", core)
    assert_whole process, Rubies::SYSTEM
    assert_empty process["threads"].filter_map { _1["signal"] }

    File.truncate(core, segments(core).find { _1[0] == 4 }[2])
    assert_refused rbpf("snapshot", "--core", core), 1, /lost the list of the process's files.*--ruby FILE/
    rescued, result = snapshot("--core", core, "--ruby", Rubies::SYSTEM.libruby)
    assert_whole rescued, Rubies::SYSTEM
    assert_match(/warning: the dump is truncated/, result.err)
  end

  def test_a_dump_whose_libruby_has_gone_or_changed
    FileUtils.cp(Rubies::SYSTEM.libruby, library = scratch("libruby.so"))
    pid = start_threads(Rubies::SYSTEM, prefix: ["env", "LD_PRELOAD=#{library}"])
    FileUtils.cp(library, copy = scratch("copy"))
    File.delete(library)
    core = dump(pid)
    assert_refused rbpf("snapshot", "--core", core), 1, /cannot open .*which the dump needs: No such file.*--ruby FILE/
    assert_waiters snapshot("--core", core, "--ruby", copy)[0], Rubies::SYSTEM
    build_id = [execute!("readelf", "-n", copy).out[/Build ID: (\h+)/, 1]].pack("H*")
    File.binwrite(library, File.binread(copy).sub(build_id) { build_id.reverse })
    assert_refused rbpf("snapshot", "--core", core), 1, /is not the file that the process had loaded/
  end

  def test_filtered_dumps
    without_headers, without_heap = [0x3, 0x32].map do |filter|
      pid = start_threads(Rubies::SYSTEM)
      File.write("/proc/#{pid}/coredump_filter", filter.to_s)
      scratch("filtered-#{filter}").tap { File.rename(dump(pid), _1) }
    end
    process, result = snapshot("--core", without_headers)
    assert_waiters process, Rubies::SYSTEM
    assert_match(/warning: the dump lacks the page that would show whether .*libruby.* has changed/, result.err)
    assert_refused rbpf("snapshot", "--core", without_heap), 1, /Ruby's VM is not in it, since memory was filtered.*coredump_filter/
  end

  on Rubies::PLAIN.values_at(1, 2, 3, 7), "what a dump lacks is unresolved, and the rest is right" do |ruby|
    needs kernel_dumps_here?, "kernel.core_pattern sends dumps elsewhere"
    pid = start_threads(ruby)
    settled(pid)
    core = dump(pid)
    whole, = snapshot("--core", core)
    table = segments(core)
    random = Random.new(6)
    outcomes = Array.new(12) do
      rewrite_segments(core, table.flat_map { _1[0] == 1 ? with_holes(_1, random) : [_1] })
      assert_right_or_unresolved(core, whole, /filtered out of the dump/)
    end
    assert_operator outcomes.count { _1&.key?(:unresolved) && _1.key?(:named) }, :>=, 3

    restore_header(core)
    size = table.map { _1[2] + _1[5] }.max
    outcomes = [size - 4096, size - (1 << 20), size - (12 << 20), size / 2].map do |length|
      File.truncate(core, length)
      assert_right_or_unresolved(core, whole, /truncated, to #{length} of its #{size} bytes/)
    end
    assert_equal [true, true], outcomes.last(2).map { _1&.key?(:unresolved) }
    File.truncate(core, 100)
    assert_refused rbpf("snapshot", "--core", core), 1, /cut off/
  end

  private

  # One arena keeps a dump small.
  def environment(ruby) = [{ "MALLOC_ARENA_MAX" => "1", "RUBY_MN_THREADS" => ("1" if MN.include?(ruby)) }]

  def start_threads(ruby, hogs: 0, prefix: [])
    start_ready(*environment(ruby), *prefix, *ruby.command, "--disable-gems", workload("parked_threads.rb"), hogs, rlimit_core: Process::RLIM_INFINITY)
  end

  # The only process, and how the command ended.
  def snapshot(*arguments, command: RBPF)
    result = execute!(*command, "snapshot", "--json", *arguments)
    processes = JSON.parse(result.out).fetch("processes")
    assert_equal 1, processes.size
    [processes.first, result]
  end

  def settled(pid)
    eventually("all but the hogs to sleep") do
      process, = snapshot("-p", pid)
      others = process["threads"].reject { _1["name"].start_with?("hog") }
      process if others.map { _1["state"] } == ["blocked"] * 9 && names(others[0]).first == "Kernel#sleep" && (!block_given? || yield(process))
    end
  end

  def pause(pid)
    Process.kill(:STOP, pid)
    Process.wait(pid, Process::WUNTRACED)
  end

  def thread(process, name) = process["threads"].find { _1["name"] == name }
  def states(process, pattern) = process["threads"].select { _1["name"].match?(pattern) }.map { _1["state"] }.sort
  def names(thread) = thread["frames"].map { _1["name"] }
  def leaf_of(hog) = names(hog)[0...names(hog).index("Object#compute") || flunk(names(hog).inspect)]

  def assert_waiters(process, ruby)
    Marshal.load(File.binread(scratch("backtraces"))).each do |name, locations|
      frames = thread(process, name)["frames"].map { Frame.new(*_1.values) }
      assert_matches_caller Stop.new(nil, locations, frames), ruby
      assert_equal ["blocked", false], thread(process, name).values_at("state", "holds_gvl"), name
    end
    assert_includes names(thread(process, "pool 0")), "block in Pool#serve"
    assert_equal ["Kernel#sleep", "Waits.in_a_rescue", "block in <main>"], names(thread(process, "rescue"))
  end

  def assert_whole(process, ruby)
    assert_waiters process, ruby
    assert_equal ["Object#idle", "<main>"], names(process["threads"].find { _1["main"] }).last(2)
    %w[0 1].each { assert_includes LEAVES, leaf_of(thread(process, "hog #{_1}")) }
    holders = process["threads"].select { _1["holds_gvl"] }
    assert_operator holders.size, :<=, 1
    refute_includes holders.map { _1["state"] }, "gvl"
    assert_includes states(process, /hog/), "gvl"
  end

  def kernel_dumps_here? = File.read("/proc/sys/kernel/core_pattern").match?(%r{\Acore[^/]*\z})

  def gcore(pid)
    execute!(needs_program("gdb"), "-nx", "-batch", "--readnever", "-p", pid, "-ex", "gcore dumped")
    scratch("dumped")
  end

  # Ends the process. Ruby has no handler for this signal, so its threads stay where they are.
  def dump(pid)
    return gcore(pid) unless kernel_dumps_here?

    Process.kill(:XCPU, pid)
    assert_predicate Process.wait2(pid).last, :coredump?
    Dir[scratch("core*")].first
  end

  # Each is a type, flags, an offset, two addresses, a size in the file and in memory, and an alignment.
  def segments(core)
    @header = File.binread(core, 64)
    offset, count = @header.unpack("x32Qx16S")
    Array.new(count) { File.binread(core, 56, offset + 56 * _1).unpack("L2Q6") }
  end

  def rewrite_segments(core, table)
    offset = File.size(core)
    File.binwrite(core, table.map { _1.pack("L2Q6") }.join, offset)
    File.binwrite(core, @header.dup.tap { _1[32, 8] = [offset].pack("Q") }.tap { _1[56, 2] = [table.size].pack("S") }, 0)
  end

  def restore_header(core) = File.binwrite(core, @header, 0)

  # Leaves out about one page in twenty, as MADV_DONTDUMP would.
  def with_holes(segment, random)
    type, flags, offset, address, _, size = segment
    parts = []
    into = 0
    while into < size
      length = into > 4 << 20 ? size - into : [4096 * random.rand(1..40), size - into].min
      parts << [type, flags, offset + into, address + into, 0, length, length, 4096]
      into += length + 4096
    end
    parts
  end

  # Returns which kinds of frame there were, or nil if the VM itself was lost.
  def assert_right_or_unresolved(core, whole, cause)
    result = rbpf("snapshot", "--json", "--core", core)
    return assert_refused(result, 1, cause) && nil unless result.status.zero?

    process = JSON.parse(result.out)["processes"][0]
    assert_match cause, result.err if process["threads"].size < whole["threads"].size
    kinds = process["threads"].zip(whole["threads"]).flat_map do |found, truth|
      assert_includes [truth["name"], "(unresolved)"], found["name"]
      assert_frames found["frames"], truth["frames"]
      names(found).map { _1 == "(unresolved)" ? :unresolved : :named }
    end
    assert_match cause, result.err if kinds.include?(:unresolved)
    kinds.tally
  end

  # An unresolved frame may stand for several, or for one that would not have been shown. None is dropped.
  def assert_frames(found, truth)
    pattern = found.map do |frame|
      next "(?:.*\n)*" if frame["name"] == "(unresolved)"

      # Without its rescue clause, a method shows the line that raised.
      line = frame["line"].zero? || frame["name"] == "Waits.in_a_rescue" ? "\\d+" : frame["line"]
      "(?:#{Regexp.escape("#{frame["name"]} #{frame["file"]}")} #{line}\n)"
    end
    assert_match(/\A#{pattern.join}\z/, truth.map { "#{_1.values.join(" ")}\n" }.join)
  end
end
