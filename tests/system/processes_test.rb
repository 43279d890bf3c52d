# frozen_string_literal: true

require "net/http"
require_relative "support/recording"

class ProcessesTest < RecordingTest
  def pids_in(profile, name) = profile.select { _1.include?(name) }.map { _1.labels["pid"] }.uniq

  def test_descendants_from_before_and_after_the_attach
    program = code(<<~RUBY)
      def early; spin 0.1; end
      def late; spin 0.1; end
      fork { fork { puts; $stdout.flush; sleep 0.01 until File.exist?("go"); early; Process.wait(fork { late }) }; Process.wait }
      Process.wait
    RUBY
    supervisor = start_ready("sh", "-c", '"$@"; true', "sh", SYSTEM_RUBY, *program)
    recorder = start_recorder(supervisor)
    FileUtils.touch(scratch("go"))
    finish recorder, nil
    profile, stats = *recorded
    %w[Object#early Object#late].each { |name| assert_in_epsilon 0.1e9, profile.total { _1.include?(name) }, 0.1 }
    assert_equal 4, stats["processes"]
  end

  def test_no_subprocesses
    program = code("def child; spin 0.1; end; fork { child }; spin 0.1; Process.wait")
    profile = record("--no-subprocesses", "--", SYSTEM_RUBY, *program).profile
    assert_includes profile.names, "Object#spin"
    refute_includes profile.names, "Object#child"
  end

  on Rubies::NEWEST, "an exec chain through bundler and a shell and another Ruby" do |other|
    bundle = needs(which("bundle") || Dir["/usr/bin/bundle?.?"].first, "bundler is not installed")
    script("Gemfile", "")
    script("last.rb", "def last; spin 0.1; end; last")
    first = "def first; spin 0.1; end; first; " \
            "Thread.new { exec({ 'RUBYOPT' => nil, 'RUBYLIB' => nil, 'BUNDLER_SETUP' => nil }, 'true && #{other.path} -r #{workload("spin.rb")} last.rb; true') }.join"
    profile = record("--", bundle, "exec", SYSTEM_RUBY, *code(first).drop(1)).profile
    %w[Object#first Object#last].each { |name| assert_in_epsilon 0.1e9, profile.total { _1.include?(name) }, 0.1 }
    refute_empty profile.names.grep(/Bundler/)
    assert_equal [RUBY_VERSION, other.version].uniq.sort, profile.facts["ruby_version"].split(",")
    assert_operator profile.unresolved_percent, :<, 1
  end

  def test_a_daemon
    profile = record("--", SYSTEM_RUBY, *code("def served; spin 0.1; end; Process.daemon(true); sleep 1.2; served")).profile
    assert_in_epsilon 0.1e9, profile.total { _1.include?("Object#served") }, 0.1
  end

  # In a PID namespace of the test's own, where clone3 may choose a pid.
  def test_a_reused_pid_is_another_process
    script("driver.rb", <<~RUBY)
      require "fiddle"
      def run_as(pid, code)
        arguments = [0, 0, 0, 0, Signal.list["CHLD"], 0, 0, 0, Fiddle::Pointer[chosen = [pid].pack("l")].to_i, 1].pack("Q*")
        clone3 = Fiddle::Function.new(Fiddle::Handle::DEFAULT["syscall"], [Fiddle::TYPE_LONG, Fiddle::TYPE_VOIDP, Fiddle::TYPE_LONG], Fiddle::TYPE_LONG, need_gvl: true)
        exec "#{SYSTEM_RUBY}", "--disable-gems", "-r#{workload("spin.rb")}", "-e", code if clone3.call(435, arguments, 80).zero?
        Process.wait(chosen.unpack1("l"))
      end
      return run_as(500, "def stranger; spin 0.1; end; stranger") if ARGV[0]

      run_as(500, "def first; spin 0.1; end; first")
      run_as(500, "def second; spin 0.1; end; second")
      File.write("turn", "")
      sleep 0.01 until File.exist?("done")
    RUBY
    stranger = "until [ -e turn ]; do sleep 0.01; done; #{SYSTEM_RUBY} driver.rb stranger && touch done"
    execute!("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "(#{stranger}) & \"$@\"", "sh", RBPF, *record_options, "--", SYSTEM_RUBY, "driver.rb")
    profile = recorded.profile
    %w[Object#first Object#second].each do |name|
      assert_equal [500], pids_in(profile, name)
      assert_in_epsilon 0.1e9, profile.total { _1.include?(name) }, 0.1
    end
    refute_includes profile.names, "Object#stranger"
  end

  def test_unicorn_workers
    needs_program "unicorn"
    script("config.ru", "require '#{workload("spin.rb")}'\ndef handle = spin(0.02)\nrun ->(_) { handle; [200, {}, [$$.to_s]] }\n")
    script("unicorn.rb", "worker_processes 2\n")
    master = start("unicorn", "-E", "none", "-l", "127.0.0.1:#{port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }}", "-c", "unicorn.rb", err: scratch("log"))
    eventually("Unicorn's workers") { File.read(scratch("log")).scan(/worker=\d ready/).size == 2 }
    recorder = start_recorder(master)
    Process.kill(:TTIN, master)
    eventually("a third worker") { File.read(scratch("log")).include?("worker=2 ready") }
    served = Array.new(4) { Thread.new { Array.new(8) { Net::HTTP.start("127.0.0.1", port, nil) { _1.get("/").body.to_i } } } }.flat_map(&:value)
    finish recorder
    handling = recorded.profile.select { |sample| sample.names.any? { _1.end_with?("handle") } }
    assert_equal served.uniq.sort, handling.map { _1.labels["pid"] }.uniq.sort
    assert_in_epsilon 32 * 0.02e9, handling.sum(&:amount), 0.05
  end

  on Rubies::ERAS, "forks that live 50 ms get their share" do |ruby|
    profile = record("--", *ruby.command, *code(<<~RUBY), rate: 1999).profile
      def in_parent; spin 0.05; end
      def job; [1].each_index { spin 0.05 }; end
      10.times { in_parent; 3.times { Process.wait(fork { job; exit! }) } }
    RUBY
    assert_split profile, { "Object#in_parent" => 25, "Object#job" => 75 }
    assert_equal 30, pids_in(profile, "Object#job").size
    assert_operator profile.unresolved_percent, :<, 1
  end

  # Siblings make the same objects at the same addresses, and here only a class's name differs.
  on Rubies::ERAS, "sibling forks never lend each other a name" do |ruby|
    recording = record("--", *ruby.command, *code(<<~'RUBY'), rate: 99)
      4.times { GC.start }
      (10..39).each do |n|
        Process.wait(fork do
          eval("class Job#{n}; def run; spin 0.05; end; end; Job#{n}.new.run")
          $stdout.syswrite("#{$$} Job#{n}#run\n")
          exit!
        end)
      end
    RUBY
    seen = recording.profile.samples.flat_map { |sample| sample.names.grep(/Job.*#/).map { "#{sample.labels["pid"]} #{_1}" } }
    assert_empty seen - recording.out.lines(chomp: true)
    assert_operator seen.uniq.size, :>=, 28
    assert_operator recording.profile.unresolved_percent, :<, 1
  end

  def test_siblings_that_name_one_class_differently
    profile = record("--", SYSTEM_RUBY, *code(<<~RUBY)).profile
      twin = Class.new { def run; spin 0.02; end }
      4.times { GC.start }
      sleep 0.1
      %w[Elder Junior].each { |name| Process.wait(fork { Object.const_set(name, twin).new.run; exit! }) }
    RUBY
    assert_equal [1, 1], %w[Elder#run Junior#run].map { pids_in(profile, _1).size }
  end

  def test_memory_and_descriptors_are_flat_over_ten_thousand_forks
    target = start_ready(SYSTEM_RUBY, *code(<<~'RUBY'))
      puts; $stdout.flush
      [1000, 10_000].each do |count|
        sleep 0.01 until File.exist?("start #{count}")
        count.times { Process.wait(fork { spin 0.0001; exit! }) }
        File.write("done #{count}", "")
      end
      sleep 60
    RUBY
    recorder = start_recorder(target, rate: 99)
    (memory, descriptors), (later_memory, later_descriptors) = [1000, 10_000].map do |count|
      FileUtils.touch(scratch("start #{count}"))
      eventually("#{count} forks", seconds: 120) { File.exist?(scratch("done #{count}")) }
      sleep 0.2
      [File.read("/proc/#{recorder}/status")[/RssAnon:\s*(\d+)/, 1].to_i, Dir.children("/proc/#{recorder}/fd").size]
    end
    finish recorder
    assert_operator later_memory - memory, :<, 1024, "kB"
    assert_in_delta descriptors, later_descriptors, 1
    assert_equal [11_001, 0, 0], recorded.stats.values_at("processes", "lost_process_events", "unfollowed_processes")
  end
end
