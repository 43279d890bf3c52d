# frozen_string_literal: true

# Switches endpoint, job, tags and method together every millisecond, through stand-ins for the frameworks' methods.
require_relative "spin"

module ActionController
  class Metal
    def dispatch(name, _request, _response)
      send(name)
    end
  end
end

module ActiveJob
  module Execution
    def perform_now
      work
    rescue ArgumentError => e
      warn e
    end
  end
end

module Sidekiq
  class Processor
    def execute_job(worker, _arguments)
      worker.perform
    end
  end
end

def tagged(value)
  Thread.current[:tenant] = value
  Fiber[:shard] = value if Fiber.respond_to?(:[])
  yield
  Thread.current[:tenant] = nil
end

class ApplesController < ActionController::Metal
  def index
    tagged("apple") { apple }
  end

  def show
    tagged("long " * 20) { long }
  end
end

module Admin
  class PearsController < ActionController::Metal
    def index
      tagged(:pear) { pear }
    end
  end
end

class PlumJob
  include ActiveJob::Execution

  def work
    tagged(-42) { plum }
  end
end

class FigWorker
  def perform
    tagged(%w[fi g].join.to_sym) { fig }
    PlumJob.new.perform_now
  end
end

%w[apple long pear plum fig].each { |name| Object.class_eval("def #{name}; spin 0.001; end", __FILE__, __LINE__) }

spin 0.1
80.times do |turn|
  # The tables outgrow their first form, and the collector moves what it can.
  Thread.current[:"key#{turn}"] = turn
  Fiber[:"key#{turn}"] = turn if Fiber.respond_to?(:[]) && turn > 40
  GC.compact if turn == 20 && GC.respond_to?(:compact)
  ApplesController.new.dispatch("index", nil, nil)
  ApplesController.new.extend(Comparable).dispatch(:show, nil, nil)
  Admin::PearsController.new.dispatch("index", nil, nil)
  Sidekiq::Processor.new.execute_job(FigWorker.new, [])
end
