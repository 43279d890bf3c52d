# frozen_string_literal: true

require_relative "paths"

# One way to run Ruby: a build and its options.
Interpreter = Struct.new(:name, :version, :path, :options) do
  def since?(other) = Gem::Version.new(version) >= Gem::Version.new(other)
  def with(jit, *flags) = Interpreter.new("#{name} #{jit}", version, path, flags)
  def command = [path, *options]
  def libruby = `ldd #{path}`[%r{libruby\S* => (/\S+)}, 1]
end

module Rubies
  conda = ->(version) { Interpreter.new(version, version, "#{Paths::CACHE}/conda/ruby-#{version}/bin/ruby", []) }
  SYSTEM = Interpreter.new("system", RUBY_VERSION, Paths::SYSTEM_RUBY, [])
  PLAIN = [*%w[2.6.6 2.7.2].map(&conda), SYSTEM, *%w[3.2.2 3.3.6 3.4.8 4.0.2 4.0.6].map(&conda)].freeze
  NEWEST = PLAIN.last
  RUBY_34 = PLAIN.find { _1.name == "3.4.8" }
  # conda-forge's 3.2 has no YJIT.
  JITS = [
    *PLAIN.select { _1.since?("3.1") && _1.name != "3.2.2" }.map { _1.with("YJIT", "--yjit", "--yjit-call-threshold=1") },
    NEWEST.with("ZJIT", "--zjit", "--zjit-call-threshold=2")
  ].freeze
  ALL = (PLAIN + JITS).freeze
  # One of each way to find the running thread.
  ERAS = [PLAIN[1], SYSTEM, NEWEST].freeze
  # These have no standard library.
  BUILT = %w[static lld musl debian-3.3].map do |name|
    Interpreter.new(name, name[/\d\.\d/] || "3.1", "#{Paths::CACHE}/built/#{name}/ruby", ["--disable-gems"])
  end.freeze
end
