# frozen_string_literal: true

require "open3"
require "openssl"
require "socket"
require "zlib"
require_relative "profile"

# A strict stand-in for Pyroscope and for an OTLP receiver, on loopback. libprotobuf decodes what it gets, and what
# breaks a rule of the service is refused and listed in `violations`.
class PushServer
  Request = Struct.new(:target, :headers, :body, :time)
  Upload = Struct.new(:id, :labels, :type, :start_ns, :period, :samples)
  Violation = Class.new(StandardError)

  attr_reader :port, :requests, :uploads, :violations

  # The block may answer a request in the server's place, with [status, headers, body], :hang or :close.
  def initialize(port: 0, tls: nil, &fault)
    @requests, @uploads, @violations = [], [], []
    @fault = fault
    @listener = TCPServer.new("127.0.0.1", port)
    @port = @listener.addr[1]
    @threads = []
    @acceptor = Thread.new { loop { @threads << Thread.new(@listener.accept) { serve(_1, tls) } } }
  end

  def url = "http://127.0.0.1:#{port}"
  def samples = uploads.uniq(&:id).flat_map(&:samples)

  # Waits for its clients to go.
  def close
    @acceptor.kill.join
    @threads.each(&:join)
    @listener.close
  end

  private

  def serve(socket, tls)
    stream = tls ? OpenSSL::SSL::SSLSocket.new(socket, tls).tap(&:accept) : socket
    while (head = stream.gets("\r\n\r\n"))
      headers = head.scan(/^([\w-]+): (.*)\r$/).to_h.transform_keys(&:downcase)
      requests << request = Request.new(head[/\APOST (\S+)/, 1], headers, stream.read(headers["content-length"].to_i), Time.now)
      break if request.body&.bytesize != headers["content-length"].to_i

      status, extra, body = @fault&.call(request) || receive(request)
      stream.read if status == :hang
      break if status.is_a?(Symbol)

      stream.write("HTTP/1.1 #{status} X\r\nContent-Length: #{body.to_s.bytesize}\r\n#{extra}\r\n#{body}")
    end
  rescue OpenSSL::SSL::SSLError, SystemCallError
    nil
  ensure
    socket.close
  end

  def receive(request)
    case [request.target[%r{/[^/]+/[^/]+\z}], *request.headers.values_at("content-type", "content-encoding")]
    when ["/push.v1.PusherService/Push", "application/proto", nil] then uploads.concat(from_push(request.body))
    when ["/v1development/profiles", "application/x-protobuf", "gzip"] then uploads.concat(from_otlp(request.body))
    else raise Violation, "no such service: #{request.target} #{request.headers}"
    end
    [200]
  rescue Violation, IndexError, Zlib::Error => e
    violations << "#{e.message} at #{e.backtrace.first}"
    [400]
  end

  def check(holds, rule) = holds || raise(Violation, rule)

  def unpack(gzipped) = Zlib.gunzip(gzipped).tap { check(_1.bytesize < 2 << 20, "above the burst size") }

  # Field name => values, from protoc's text.
  def decode(type, bytes)
    text, errors, status = Open3.capture3("protoc", "-I#{__dir__}", "--decode=#{type}", "push.proto", stdin_data: bytes, binmode: true)
    check(status.success? && errors.empty?, errors)
    stack = [Hash.new([].freeze)]
    text.each_line(chomp: true) do |line|
      name, value = line.lstrip.split(/:? /, 2)
      next stack.pop if name == "}"

      check(name !~ /\A\d/, "unknown field #{name} in #{type}")
      item = value == "{" ? Hash.new([].freeze) : value.start_with?('"') ? unquote(value) : value.to_i
      (stack.last.fetch(name) { stack.last[name] = [] }) << item
      stack << item if value == "{"
    end
    stack.first
  end

  def unquote(text)
    escapes = { "n" => "\n", "r" => "\r", "t" => "\t" }
    text[1..-2].gsub(/\\(\d{3}|.)/) { $1.size == 3 ? $1.to_i(8).chr : escapes.fetch($1, $1) }.force_encoding("UTF-8")
  end

  def at(table, message, field) = table.fetch(message[field].first || 0)
  def pairs(list) = list.to_h.tap { check(_1.size == list.size, "a label is repeated") }

  def from_push(body)
    decode("Push", body)["series"].flat_map do |series|
      labels = pairs(series["labels"].map { [_1["name"].first, _1["value"].first] })
      check(labels["__name__"] && labels["service_name"], "a required label is missing")
      series["samples"].map do |upload|
        check(upload["id"].first =~ /\A\h{8}(-\h{4}){3}-\h{12}\z/, "the id is no UUID")
        from_pprof(upload["id"].first, labels, decode("Pprof", unpack(upload["raw_profile"].first)))
      end
    end
  end

  def from_pprof(id, labels, pprof)
    strings = pprof["strings"]
    functions, locations = %w[functions locations].map { |table| pprof[table].to_h { [_1.fetch("id").first, _1] } }
    frames = locations.transform_values { frame(_1, functions, strings) }
    samples = pprof["samples"].map do |sample|
      check(sample["values"].size == pprof["sample_types"].size, "a value is missing")
      own = pairs(sample["labels"].map { [at(strings, _1, "key"), at(strings, _1, "str")] } + labels.to_a)
      check(own.keys.all?(/\A[a-zA-Z_]\w*\z/), "a label's name is invalid")
      Profile::Sample.new(sample["locations"].map { frames.fetch(_1) }, *sample["values"].values_at(0, -1), own)
    end
    upload(id, labels, at(strings, pprof["sample_types"].last, "type"), pprof, samples)
  end

  def from_otlp(body)
    request = decode("Otlp", unpack(body))
    tables = request["dictionary"].first
    strings = tables["strings"]
    check(strings.first == "" && %w[mappings locations functions attributes stacks].all? { tables[_1].first == {} } &&
          tables["links"].first == { "trace_id" => ["\0" * 16], "span_id" => ["\0" * 8] }, "a table has no zero entry")
    check(tables.each_value.all? { _1.uniq.size == _1.size }, "a table has duplicates")
    request["resource_profiles"].flat_map do |resource|
      labels = pairs(resource["resource"].first["attributes"].map { [_1["key"].first, _1["value"].first["text"].first] })
      resource["scope_profiles"].flat_map { _1["profiles"] }.map { from_otlp_profile(_1, labels, tables) }
    end
  end

  def from_otlp_profile(profile, labels, tables)
    strings = tables["strings"]
    frames = [nil, *tables["locations"].drop(1).map { frame(_1, tables["functions"], strings) }]
    attributes = [nil, *tables["attributes"].drop(1).map { [at(strings, _1, "key"), _1["value"].first["text"].first] }]
    samples = profile["samples"].map do |sample|
      check(sample["values"].size == 1, "a sample needs one value")
      Profile::Sample.new(at(tables["stacks"], sample, "stack")["locations"].map { frames.fetch(_1) }, sample["values"].first,
                          sample["values"].first * profile["period"].first,
                          pairs(sample["attributes"].map { attributes.fetch(_1) } + labels.to_a))
    end
    check(profile["id"].first.bytesize == 16, "the id is not 16 bytes")
    type = [profile["sample_type"], profile["period_type"]].flat_map { |(t)| [at(strings, t, "type"), at(strings, t, "unit")] }
    upload(profile["id"].first, labels, type.join(":"), profile, samples)
  end

  def frame(location, functions, strings)
    line = location["lines"].first
    function = at(functions, line, "function")
    Profile::Frame.new(at(strings, function, "name"), at(strings, function, "file"), line["line"].first || 0,
                       function["start_line"].first || 0)
  end

  def upload(id, labels, type, profile, samples)
    check(samples.size.between?(1, 16_000), "too many samples, or none")
    check(samples.all? { _1.frames.size <= 1000 }, "a leaf would be cut off")
    check(samples.all? { |s| s.labels.size <= 30 && s.labels.values.all? { _1.bytesize.between?(1, 2048) } }, "bad labels")
    check(samples.uniq { [_1.frames, _1.labels] }.size == samples.size, "samples were not added up")
    check((Time.now.to_f - profile["time"].first / 1e9).between?(-600, 3600), "outside the ingestion window")
    Upload.new(id, labels, type, profile["time"].first, profile["period"].first, samples)
  end
end
