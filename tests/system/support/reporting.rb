# frozen_string_literal: true

require "zlib"
require_relative "harness"
require_relative "protobuf"

# The base of the tests of `rbpf report`, with profiles whose every figure is known. None of rbpf's code writes them.
class ReportingTest < SystemTest
  MILLISECOND = 1_000_000
  START = Time.utc(2027, 1, 2, 12).to_i * 1_000_000_000
  HOSTILE = %(</script><img src=x onerror=alert(1)>"'&]]><!--\\ {{title}} /* modules */)

  # Frames go root first, as "NAME@FILE@LINE", "(SYNTHETIC)" or a C method's name. Each sample is a millisecond.
  SERVE = "Puma::Server#run@/gems/puma-6.4.0/lib/puma/server.rb@20"
  SHOW = "OrdersController#show@/shop/app/controllers/orders_controller.rb"
  FIND = %w[ActiveRecord::Core#find@/gems/activerecord-7.1.0/lib/core.rb@50 Array#each
            ActiveRecord::Core#load@/gems/activerecord-7.1.0/lib/core.rb@70].freeze
  TOTAL = "Order#total@/shop/app/models/order.rb"
  WEB = { "pid" => 11, "tid" => 12, "thread" => "web" }.freeze
  JOBS = { "pid" => 21, "tid" => 21, "thread" => "jobs", "tenant" => "acme" }.freeze
  SHOP = [
    [[SERVE, "#{SHOW}@3", *FIND, "PG::Connection#exec"], 400, WEB],
    [[SERVE, "#{SHOW}@3", *FIND], 200, WEB],
    [[SERVE, "#{SHOW}@4", "#{TOTAL}@3", "#{TOTAL}@4"], 180, JOBS],
    [[SERVE, "#{SHOW}@4", "#{TOTAL}@2", "Set#add@/usr/lib/ruby/3.3.0/set.rb@9"], 70, JOBS],
    [[SERVE, "#{SHOW}@4", "(garbage collection)", "(marking)"], 100, WEB],
    [[SERVE], 50, WEB],
  ].freeze

  def write_profile(name, samples = SHOP, seconds: 10, start: START, type: "cpu", facts: {})
    facts = { "mode" => type, "ruby_version" => "3.3.6", "app_root" => "/shop" }.merge(facts)
    File.binwrite(scratch(name), Zlib.gzip(PprofEncoder.new.encode(samples, type, start, seconds, facts)))
    name
  end

  def report(*arguments, **options) = rbpf!("report", *arguments, **options).out

  # The cells of each row of the tables in `text`.
  def cells(text) = text.lines.map { _1.strip.split(/ {2,}/) }

  def needs_browser
    needs_program("node")
    needs(which("chromium") || which("chromium-browser"), "chromium is not installed")
    needs(File.directory?("#{ROOT}/node_modules/playwright-core"), "run npm ci")
  end

  # Like Go's, it puts the samples before the tables, and numbers these as it likes.
  class PprofEncoder
    include Protobuf

    def initialize
      @tables = Hash.new { |tables, name| tables[name] = {} }
      string("")
    end

    def encode(samples, type, start, seconds, facts)
      types = [%w[samples count], [type, "nanoseconds"]].map { message(1 => string(_1), 2 => string(_2)) }
      head = message(1 => types, 2 => samples.map { sample(*_1) }, 9 => start, 10 => seconds * 1_000_000_000,
                     11 => types.last, 12 => MILLISECOND, 13 => facts.map { string("rbpf.#{_1}=#{_2}") })
      tables = { 3 => :mappings, 4 => :locations, 5 => :functions }.transform_values do |name|
        @tables[name].map { |fields, id| message(1 => id, **fields) }
      end
      head + message(tables) + message(6 => @tables[:strings].keys)
    end

    private

    def string(text) = @tables[:strings][text] ||= @tables[:strings].size
    def row(table, fields) = @tables[table][fields] ||= 7 * @tables[table].size + 100

    def sample(frames, count, labels = {})
      labels = labels.map do |key, value|
        message(1 => string(key), **(value.is_a?(String) ? { 2 => string(value) } : { 3 => value }))
      end
      message(1 => frames.reverse.map { location(_1) }, 2 => [count, count * MILLISECOND], 3 => labels)
    end

    def location(frame)
      name, file, line = frame.split("@")
      kind = file ? "[ruby]" : name.start_with?("(") ? "[synthetic]" : "[cfunc]"
      path = file || (kind == "[cfunc]" ? "<cfunc>" : "")
      function = row(:functions, { 2 => string(name), 4 => string(path), 5 => file ? 1 : 0 })
      mapping = row(:mappings, { 5 => string(kind), 7 => 1 })
      row(:locations, { 2 => mapping, 4 => message(1 => function, 2 => line.to_i) })
    end
  end
end
