#!/usr/bin/env ruby
# frozen_string_literal: true

# What the modes that count events cost Redmine, and processes that are not being profiled.
require_relative "../system/support/profile"
require_relative "../system/support/redmine"
require_relative "support/profilers"

MODES = Profilers::EVENT_MODES

def with_rbpf(target, mode)
  command = [Paths::RBPF, "record", "-p", target, "-m", mode, "-o", Bench.scratch("out.pb.gz")]
  Bench.running(*command, err: %i[child out]) do |pid, log|
    Profilers.await(log, "recording process")
    yield(pid).tap { Process.kill(:INT, pid) && log.read }
  end
end

# The seconds and objects of each request, by page.
def requests(server, rounds) = Array.new(rounds) { Redmine::PAGES.map { server.get(_1).split.map(&:to_f) } }.transpose

# Medians leave out the requests in which a major collection falls.
def typical_seconds(runs) = runs.transpose.sum { |pages| Meter.median(pages.flatten(1).map(&:first)) }

def compare_on_redmine(server, turns = 6, rounds = 5)
  requests(server, 10)
  runs = Hash.new { |hash, name| hash[name] = [] }
  bpf, own, totals = Array.new(3) { Hash.new(0) }
  samples = []
  turns.times do
    runs["none"] << requests(server, rounds)
    MODES.each do |mode|
      Meter.timing_bpf do
        with_rbpf(server.pid, mode) do |pid|
          requests(server, 1)
          readings = -> { [Meter.bpf_time(pid), Meter.cpu_time(pid), Meter.cpu_time(server.pid)] }
          before = readings.call
          runs[mode] << requests(server, rounds)
          [bpf, own, totals].zip(readings.call, before) { |sums, late, early| sums[mode] += late - early }
        end
      end
      samples << Profile.new(Bench.scratch("out.pb.gz")).then { [_1.count, _1.total] } if mode == "alloc"
    end
    server.get("/stackprof?#{samples.last.reverse.reduce(:/)}")
    runs["stackprof"] << requests(server, rounds)
    server.get("/stackprof")
  end
  slowdown = ->(name) { 100 * (typical_seconds(runs[name]) / typical_seconds(runs["none"]) - 1) }
  puts "Redmine, each mode at its defaults, over the first seconds of a recording"
  MODES.each do |mode|
    Bench.report "#{mode}: requests are slower by", slowdown[mode], "%", at_most: 3
    Bench.report "#{mode}: in BPF, of the target's time", 100 * bpf[mode] / totals[mode], "%", at_most: 3
    Bench.report "#{mode}: rbpf's own CPU, of the target's", 100 * own[mode] / totals[mode], "%"
  end
  Bench.report "objects for each sample", samples.sum(&:last).fdiv(samples.sum(&:first))
  Bench.report "stackprof's object mode, as many samples", slowdown["stackprof"], "%"
  Bench.report "alloc, as a share of that", slowdown["alloc"] / slowdown["stackprof"], at_most: 0.5
end

# By then the burst, in which every call is walked, is over.
def measure_long_recording(server)
  puts "Redmine, syscalls mode from the 10th second on"
  cost = server.under_load { Profilers.rbpf(server.pid, "-m", "syscalls", warm_up: 10, seconds: 10) }
  Bench.report "in BPF, of the target's time", 100 * cost.bpf / cost.work, "%", at_most: 3
  Bench.report "calls a second", cost.stats["samples"] / 20.0
  Bench.report "walks a second, the burst included", (cost.stats["samples"] - cost.stats["unwalked_events"]) / 20.0
end

def measure_bystanders
  puts "A loop of nothing but events, in the unprofiled parent of the target"
  IO.popen([Paths::SYSTEM_RUBY, "#{Paths::WORKLOADS}/bystander.rb"], "r+") do |bystander|
    target = Integer(bystander.gets)
    MODES.each do |mode|
      time = ->(_ = nil) { bystander.puts(mode) || Float(bystander.gets) }
      alone, beside = Array.new(3) { [time.call, with_rbpf(target, mode, &time)] }.transpose.map { Meter.median(_1) }
      Bench.report "#{mode}: one event takes", alone, "ns"
      Bench.report "#{mode}: and more by", beside - alone, "ns"
    end
  ensure
    Process.kill(:KILL, target)
  end
end

Bench.case("redmine", slow: true) do
  Redmine.serve(rackup: "#{Paths::WORKLOADS}/redmine_timed.ru") { compare_on_redmine(_1) }
end
Bench.case("steady") { Redmine.serve { measure_long_recording(_1) } }
Bench.case("bystanders") { measure_bystanders }
