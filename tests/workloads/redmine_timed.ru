# frozen_string_literal: true

# Redmine, with each page's body replaced by the seconds and the objects that it took. "/stackprof?INTERVAL" starts
# stackprof's object mode, and "/stackprof" stops it and gives its number of samples.
require "stackprof"
require "/usr/share/redmine/config/environment"

readings = -> { [Process.clock_gettime(Process::CLOCK_MONOTONIC), GC.stat(:total_allocated_objects)] }

run(lambda do |env|
  if env["PATH_INFO"] == "/stackprof"
    next [200, {}, [StackProf.stop && StackProf.results[:samples].to_s]] if env["QUERY_STRING"].empty?

    next [200, {}, [StackProf.start(mode: :object, interval: Integer(env["QUERY_STRING"]), raw: true).to_s]]
  end
  before = readings.call
  status, _, body = Rails.application.call(env)
  body.each(&:size)
  body.close
  [status, {}, [readings.call.zip(before).map { _1 - _2 }.join(" ")]]
end)
