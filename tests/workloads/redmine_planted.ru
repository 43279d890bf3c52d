# frozen_string_literal: true

# Redmine with a fault planted in each of three pages. Each request's path is in Thread.current[:path].
require "/usr/share/redmine/config/environment"

module Planted
  # The database is busy, as behind a lock, and the driver lets go of the GVL meanwhile.
  def self.slow_query
    connection = ActiveRecord::Base.connection
    connection.raw_connection.create_function("pause", 0) { |call| call.result = sleep(0.6) }
    connection.select_value("SELECT pause()")
  end

  def self.gvl_hog = 6_000_000.times.sum

  def self.allocation_hot_spot = Array.new(300_000, &:to_s)
end

NewsController.before_action { Planted.slow_query }
WelcomeController.before_action { Planted.gvl_hog }
SearchController.before_action { Planted.allocation_hot_spot }

run(lambda do |env|
  Thread.current[:path] = env["PATH_INFO"]
  Rails.application.call(env)
ensure
  Thread.current[:path] = nil
end)
