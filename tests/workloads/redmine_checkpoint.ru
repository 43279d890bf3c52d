# frozen_string_literal: true

# Redmine, made to stop once at a checkpoint deep inside a view, when a request asks for it.
require "/usr/share/redmine/config/environment"
require_relative "checkpoint"

Journal.prepend(Module.new do
  def project
    checkpoint if Thread.current[:stop] && CHECKPOINTS.empty? && caller.any? { _1.include?(".erb") }
    super
  end
end)

run(lambda do |env|
  Thread.current[:stop] = env["QUERY_STRING"] == "stop"
  Rails.application.call(env).tap { File.binwrite(ENV.fetch("CHECKPOINTS"), Marshal.dump(CHECKPOINTS)) }
end)
