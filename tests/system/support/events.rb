# frozen_string_literal: true

require_relative "recording"

# The base of the tests of the modes that count events.
class EventsTest < RecordingTest
  # A run of tests/workloads/events.rb. `allocated` is by pid.
  Job = Struct.new(:pid, :pipe, :allocated) do
    def run
      pipe.puts
      self.allocated = Array.new(2) { pipe.gets.split.map(&:to_i) }.to_h
    end

    def child = (allocated.keys - [pid]).first
  end

  def start_job(ruby, kind, size, wrapper: [])
    pipe = IO.popen([*wrapper, *ruby.command, "--disable-gems", workload("events.rb"), kind, size.to_s], "r+", pgroup: true)
    @started << pipe.pid
    assert pipe.gets, "the workload did not start"
    Job.new(pipe.pid, pipe)
  end

  # Returns the job and its recording.
  def record_job(ruby, mode, size, *arguments, rate: 99)
    job = start_job(ruby, mode, size)
    recorder = start_recorder(job.pid, "-m", mode, *arguments, rate: rate)
    job.run
    finish(recorder)
    job.pipe.close
    assert_predicate $?, :success?
    [job, recorded.tap { _1.err = File.read(scratch("out.log")) }]
  end

  # The counts, by what the block gives for each sample.
  def counts(profile, &key) = profile.samples.group_by(&key).except(nil).transform_values { |all| all.sum(&:count) }

  def assert_counts(expected, actual, within: 0)
    assert_equal expected.keys.sort, actual.keys.sort
    expected.each { |key, count| assert_in_delta count, actual[key], count * within, key.inspect }
  end

  def line_of(text) = File.readlines(workload("events.rb")).index { _1.include?(text) } + 1
end
