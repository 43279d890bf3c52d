# frozen_string_literal: true

# Where the tests and benchmarks find things.
module Paths
  ROOT = File.expand_path("../../..", __dir__)
  RBPF = ENV.fetch("RBPF", "#{ROOT}/build/rbpf")
  WORKLOADS = "#{ROOT}/tests/workloads"
  # What scripts/ downloads or builds for the tests. It outlives a checkout.
  CACHE = ENV.fetch("RBPF_CACHE", "/var/cache/rbpf-tests")
  SYSTEM_RUBY = "/usr/bin/ruby"

  module_function

  def which(name)
    ENV.fetch("PATH").split(":").map { File.join(_1, name) }.find { File.file?(_1) && File.executable?(_1) }
  end
end
