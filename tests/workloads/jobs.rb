# frozen_string_literal: true

# For `sidekiq -r`: two jobs of Sidekiq's own and one of ActiveJob's, enqueued at the start.
require "active_job"
require "sidekiq"
require_relative "spin"

ActiveJob::Base.queue_adapter = :sidekiq
ActiveJob::Base.logger = nil

class ResizeWorker
  include Sidekiq::Worker

  def perform = spin(0.01)
end

class ShutdownWorker
  include Sidekiq::Worker

  def perform = Process.kill(:TERM, Process.pid)
end

class InvoiceJob < ActiveJob::Base
  def perform = spin(0.01)
end

40.times { ResizeWorker.perform_async && InvoiceJob.perform_later }
ShutdownWorker.perform_async
