# frozen_string_literal: true

# A month-end job: read a shop's order log, price the orders, and print invoices. It is several times slower than it
# needs to be, for two reasons that are easy to miss in the code and plain in a profile.

require "erb"
require "time"

Order = Struct.new(:id, :customer, :placed_at, :cents)

class OrderLog
  def self.sample(size)
    random = Random.new(1)
    new(Array.new(size) do |id|
      placed_at = Time.utc(2025, 3, 1) + random.rand(31 * 86_400)
      "order-#{id},customer-#{random.rand(400)},#{placed_at.iso8601},#{random.rand(100..20_000)}"
    end)
  end

  def initialize(lines)
    @lines = lines
  end

  def orders
    @lines.map do |line|
      id, customer, placed_at, cents = line.split(",")
      Order.new(id, customer, Time.iso8601(placed_at), Integer(cents))
    end
  end
end

class Refunds
  def initialize(orders)
    @ids = orders.each_slice(12).map { |slice| slice.first.id }
  end

  def cover?(order)
    @ids.include?(order.id)
  end
end

class Invoice
  LINE = "<%= order.placed_at.strftime('%d %b') %>  <%= order.id %>  <%= money(order.cents) %>"

  def initialize(customer, orders)
    @customer = customer
    @orders = orders
  end

  def total
    @orders.sum(&:cents)
  end

  def render
    [@customer, *@orders.map { |order| render_line(order) }, "Total: #{money(total)}"].join("\n")
  end

  private

  def render_line(order)
    ERB.new(LINE).result(binding)
  end

  def money(cents)
    format("$%d.%02d", *cents.divmod(100))
  end
end

class MonthEnd
  def run(log)
    orders = log.orders
    refunds = Refunds.new(orders)
    billable = orders.reject { |order| refunds.cover?(order) }
    billable.group_by(&:customer).map { |customer, theirs| Invoice.new(customer, theirs).render }
  end
end

invoices = MonthEnd.new.run(OrderLog.sample(30_000))
puts "#{invoices.size} invoices, #{invoices.sum(&:bytesize)} bytes"
