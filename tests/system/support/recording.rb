# frozen_string_literal: true

require_relative "harness"
require_relative "rubies"

# The base of the tests that record real Rubies.
class RecordingTest < SystemTest
  Recording = Struct.new(:profile, :stats, :out, :err)

  # Defines one test for each of the Rubies.
  def self.on(rubies, title, &body)
    [rubies].flatten.each do |ruby|
      define_method("test_#{title} on #{ruby.name}".tr(" ", "_")) { instance_exec(needs_ruby(ruby), &body) }
    end
  end

  def setup = needs(Process.euid.zero?, "recording takes root")

  def needs_ruby(ruby) = needs(File.executable?(ruby.path) && ruby, "Ruby #{ruby.name} is not installed")

  def workload(name) = "#{WORKLOADS}/#{name}"

  def script(name, text) = scratch(name).tap { File.write(_1, text) }

  # The arguments that make Ruby run this code, with tests/workloads/spin.rb loaded.
  def code(text) = ["--disable-gems", "-r", workload("spin.rb"), "-e", text]

  def record_options(name = "out", rate: 4999)
    ["record", "-r", rate, "-o", scratch("#{name}.pb.gz"), "--stats", scratch("#{name}.json")]
  end

  def recorded(name = "out", result = nil)
    Recording.new(Profile.new(scratch("#{name}.pb.gz")), JSON.parse(File.read(scratch("#{name}.json"))), result&.out, result&.err)
  end

  def record(*arguments, rate: 4999, env: {}) = recorded("out", execute!(env, RBPF, *record_options(rate: rate), *arguments))

  # Starts a command, and returns its pid once it has printed a line.
  def start_ready(*command, **options)
    IO.pipe do |reader, writer|
      pid = start(*command, out: writer, **options)
      writer.close
      assert reader.gets, "#{command.join(" ")} did not start"
      pid
    end
  end

  SPINNER = "def work; spin 0.001; end; puts; $stdout.flush; 120_000.times { work }"
  def start_spinner(ruby = Rubies::SYSTEM) = start_ready(*ruby.command, *code(SPINNER))

  # Starts rbpf on a process, and returns its pid once it samples.
  def start_recorder(target, *arguments, name: "out", rate: 4999)
    log = scratch("#{name}.log")
    start(RBPF, *record_options(name, rate: rate), "-p", target, *arguments, out: File::NULL, err: log).tap do
      eventually("rbpf to start") { File.read(log).include?("recording process") }
    end
  end

  def finish(pid, signal = :INT)
    Process.kill(signal, pid) if signal
    assert_predicate eventually("process #{pid} to end") { Process.wait2(pid, Process::WNOHANG) }.last, :success?
  end

  def cpu_time(pid) = Process.clock_gettime(~pid << 3 | 2)

  def let_work(pid, seconds)
    goal = cpu_time(pid) + seconds
    eventually("process #{pid} to work") { cpu_time(pid) > goal }
  end

  def compile(source, *flags)
    scratch(File.basename(source, ".c")).tap { execute!("cc", "-O1", "-o", _1, workload(source), *flags) }
  end

  # `shares` gives each method's true percentage of the time that all of them took.
  def assert_split(profile, shares, within: 3)
    totals = shares.keys.to_h { |name| [name, profile.total { _1.include?(name) }] }
    assert_operator profile.count { |sample| shares.keys.any? { sample.include?(_1) } }, :>=, 2500
    shares.each { |name, share| assert_in_delta share, 100.0 * totals[name] / totals.values.sum, within, name }
  end

  def assert_spinner(profile)
    assert_operator profile.count, :>, 20
    assert_operator profile.share { _1.include?("Object#work") && _1.names.last == "<main>" }, :>, 95
  end
end
