# frozen_string_literal: true

# For `sidekiq -r`: jobs that each put another in the queue.
require "csv"
require "sidekiq"

class EndlessExportJob
  include Sidekiq::Worker

  def perform(rows)
    CSV.parse(CSV.generate { |csv| rows.each { |row| csv << row.values } }, converters: :all)
    self.class.perform_async(rows)
  end
end

Redis.silence_deprecations = true
4.times { EndlessExportJob.perform_async(Array.new(50) { |id| { "id" => id, "name" => "item #{id}" } }) }
