# frozen_string_literal: true

# A preforking server with no network: fleet.rb APPLICATION WORKERS CORES LIFETIME
# Its workers together use about CORES, and each is replaced after LIFETIME seconds on average.

TEXT = Array.new(12) { "## Part #{_1}\n\nSome *text* with `code` and a [link](/#{_1}).\n\n- one\n- two\n" }.join("\n")
SOURCE = File.read(__FILE__)
ROWS = Array.new(60) { { "id" => _1, "name" => "item #{_1}", "tags" => %w[a b c], "price" => _1 * 1.5 } }

# Each loads its libraries, and returns what serves one request.
APPLICATIONS = {
  "orders" => lambda {
    require "active_record"
    model = Object.const_set(:Order, Class.new(ActiveRecord::Base))
    lambda {
      # Each worker has a database of its own.
      unless @database_owner == $$
        ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ":memory:")
        model.connection.create_table(:orders) { |table| table.string(:name) && table.float(:price) }
        @database_owner = $$
      end
      ROWS.first(8).each { model.create!(_1.slice("name", "price")) }
      model.where("price > ?", 3).order(:name).map(&:as_json) && model.delete_all
    }
  },
  "storefront" => lambda {
    require "action_controller"
    template = "<% rows.each do |row| %><%= tag.li(link_to(row['name'], '/')) %><%= number_to_currency(row['price']) %><% end %>"
    Object.const_set(:ItemsController, Class.new(ActionController::Base) do
      define_method(:index) { render inline: template, locals: { rows: ROWS.first(30) } }
    end)
    routes = ActionDispatch::Routing::RouteSet.new.tap { |set| set.draw { get "/items" => "items#index" } }
    -> { Rack::MockRequest.new(routes).get("/items").body }
  },
  "mailer" => lambda {
    require "mail"
    -> { Mail.new(Mail.new(from: "a@example.com", to: "b@example.com", subject: "Héllo", body: TEXT).encoded).to_s }
  },
  "highlighter" => lambda {
    require "rouge"
    -> { Rouge.highlight(SOURCE[0, 1500], "ruby", "html") }
  },
  "wiki" => lambda {
    require "rdoc"
    -> { RDoc::Markdown.parse(TEXT[0, 400]).accept(RDoc::Markup::ToHtml.new(RDoc::Options.new)) }
  },
  "feeds" => lambda {
    require "rexml/document"
    xml = "<feed>#{ROWS.map { "<item id='#{_1["id"]}'><title>#{_1["name"]}</title></item>" }.join}</feed>"
    -> { REXML::XPath.match(REXML::Document.new(xml), "//item[@id > 5]/title").map(&:to_s) }
  },
  "settings" => lambda {
    require "yaml"
    -> { YAML.safe_load(ROWS.to_yaml, aliases: true) }
  },
  "exports" => lambda {
    require "csv"
    -> { CSV.parse(CSV.generate { |csv| (ROWS * 4).each { csv << _1.values } }, converters: :all) }
  },
  "linter" => lambda {
    require "parser/ruby31"
    -> { Parser::Ruby31.parse(SOURCE[SOURCE.index("\nname, ")..]) }
  },
  "console" => lambda {
    require "pp"
    -> { ROWS.pretty_inspect }
  },
  "small" => -> { -> { (1..20_000).sum { _1.to_s.size } } }
}.freeze

name, workers, cores, lifetime = ARGV[0], Integer(ARGV[1]), Float(ARGV[2]), Float(ARGV[3])
request = APPLICATIONS.fetch(name).call
request.call
cpu_time = -> { Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) }

start_worker = lambda do
  fork do
    death = Time.now + lifetime * rand * 2
    sleep rand * 0.01 * workers / cores
    while Time.now < death
      started, used = Time.now, cpu_time.call
      request.call
      sleep(([started + (cpu_time.call - used) * workers / cores, death].min - Time.now).clamp(0..))
    end
    exit!(true)
  end
end

workers.times { start_worker.call }
$stdout.puts "ready"
$stdout.flush
loop do
  exit 1 unless Process.wait2.last.success?
  start_worker.call
end
