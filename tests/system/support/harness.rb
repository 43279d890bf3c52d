# frozen_string_literal: true

require "fileutils"
require "json"
require "minitest/autorun"
require "open3"
require "tmpdir"
require_relative "paths"
require_relative "profile"

# The base of every system test: a scratch directory, ways to run programs, and the end of all that were started.
class SystemTest < Minitest::Test
  include Paths

  Result = Struct.new(:out, :err, :status)

  def before_setup
    super
    @scratch = Dir.mktmpdir("rbpf-test")
    @started = []
  end

  def after_teardown
    @started.each { |pid| stop(pid) }
    FileUtils.rm_rf(@scratch)
    super
  end

  def scratch(name = "") = File.join(@scratch, name)

  # What cannot run is a failure in CI, and is skipped with its reason elsewhere.
  def needs(condition, reason)
    return condition if condition

    ENV["CI"] ? flunk(reason) : skip(reason)
  end

  def needs_program(name) = needs(which(name), "#{name} is not installed")

  # Runs a command in the scratch directory to its end. A leading Hash is its environment.
  def execute(*command, **options)
    out, err, status = Open3.capture3(*command.map { _1.is_a?(Hash) ? _1 : _1.to_s }, chdir: scratch, **options)
    Result.new(out.force_encoding(Encoding::UTF_8), err.force_encoding(Encoding::UTF_8),
               status.exitstatus || 128 + status.termsig)
  end

  def execute!(*command, **options)
    execute(*command, **options).tap { |result| assert_equal 0, result.status, "#{command.join(" ")}\n#{result.err}" }
  end

  def rbpf(*arguments, **options) = execute(RBPF, *arguments, **options)
  def rbpf!(*arguments, **options) = execute!(RBPF, *arguments, **options)

  # Starts a command in a process group of its own, which ends with the test.
  def start(*command, **options)
    spawn(*command.map { _1.is_a?(Hash) ? _1 : _1.to_s }, chdir: scratch, pgroup: true, **options).tap { @started << _1 }
  end

  def stop(pid)
    Process.kill(:KILL, -pid)
    Process.wait(pid)
  rescue Errno::ESRCH, Errno::ECHILD
    nil
  end

  # Returns the block's first true value.
  def eventually(what, seconds: 30)
    deadline = Process.clock_gettime(Process::CLOCK_MONOTONIC) + seconds
    until (value = yield)
      flunk "timed out waiting for #{what}" if Process.clock_gettime(Process::CLOCK_MONOTONIC) > deadline
      sleep 0.01
    end
    value
  end

  # An error is one line that gives the cause and, after a semicolon, the remedy.
  def assert_refused(result, status, cause)
    assert_equal status, result.status, result.err
    assert_match(/\Arbpf: error: [^\n]+; [^\n]+\n\z/, result.err)
    assert_match cause, result.err
  end
end
