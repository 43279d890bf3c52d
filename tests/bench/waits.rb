#!/usr/bin/env ruby
# frozen_string_literal: true

# What the wall and GVL modes and the labels cost.
require_relative "../system/support/redmine"
require_relative "support/profilers"

# One thread works, and each of the others wakes after every `nap` seconds.
def pool(size, nap)
  code = "#{size}.times { Thread.new { sleep rand * #{nap}; loop { sleep #{nap} } } }; puts; $stdout.flush; " \
         "6000.times { spin 0.005; sleep 0.005 }"
  Bench.running(Paths::SYSTEM_RUBY, "-r#{Paths::WORKLOADS}/spin", "-e", code) { |pid, output| output.gets && yield(pid) }
end

Bench.case("idle") do
  puts "Wall mode at 99 Hz, as a share of one core"
  [[200, 1], [200, 1000], [2000, 1000]].each do |size, nap|
    cost = pool(size, nap) { Profilers.rbpf(_1, "-m", "wall", seconds: 4, warm_up: 1) }
    Bench.report "#{size} threads that wake every #{nap} s", cost.share_of_core, "%", at_most: 1
  end
end

# Microseconds per sample at 999 Hz.
def sample_cost(server) = Profilers.rbpf(server.pid, "-r", 999, seconds: 2, warm_up: 2).per_sample(999).sum

# The same Redmine twice: in one of them the method that gives the endpoint has another name.
Bench.case("labels") do
  puts "Redmine at 999 Hz, per sample"
  rackup = Bench.scratch("unlabelled.ru")
  File.write(rackup, <<~RUBY)
    require "#{Redmine::ROOT}/config/environment"
    path = ActionController::Metal.instance_method(:dispatch).source_location.first
    source = File.read(path)[/^    def dispatch\\(.*?^    end/m]
    ActionController::Base.class_eval(source, path)
    run Rails.application
  RUBY
  Redmine.serve(rackup: rackup) do |plain|
    Redmine.serve do |labelled|
      rounds = Array.new(5) { [plain, labelled].map { |server| server.under_load { sample_cost(server) } } }
      without, with = rounds.transpose.map { Meter.median(_1) }
      Bench.report "without labels", without, "µs"
      Bench.report "with the endpoint", with, "µs", at_most: 1.15 * without
    end
  end
end
