# frozen_string_literal: true

require "net/http"
require "socket"

# A server on loopback that accepts every request, and counts the bytes.
class Sink
  attr_reader :bytes

  def initialize
    @bytes = 0
    @server = TCPServer.new("127.0.0.1", 0)
    Thread.new { loop { Thread.new(@server.accept) { serve(_1) } } }
  end

  def url = "http://127.0.0.1:#{@server.addr[1]}"

  def serve(client)
    while (head = client.gets("\r\n\r\n"))
      body = client.read(head[/^content-length: (\d+)/i, 1].to_i).to_s
      @bytes += head.bytesize + body.bytesize
      client.write("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    end
  rescue SystemCallError
    nil
  ensure
    client.close
  end
end
