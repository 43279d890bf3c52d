# frozen_string_literal: true

require "date"
require "fileutils"
require "net/http"
require "securerandom"
require "tmpdir"
require_relative "paths"

# Debian's Redmine under Puma on loopback, with nothing changed in the system's folders.
class Redmine
  ROOT = "/usr/share/redmine"
  EMPTY_DATABASE = "/var/lib/dbconfig-common/sqlite3/redmine/instances/default/redmine_default"
  ACTIVITY = "/projects/demo/activity"
  PAGES = ["/projects/demo/issues", "/issues/7", "/projects/demo/issues/gantt", ACTIVITY].freeze

  def self.installed? = File.exist?(EMPTY_DATABASE) && !Paths.which("puma").nil?

  # Yields a server that has answered each page once. With no workers, Puma is a single process.
  def self.serve(workers: 0, rackup: "#{ROOT}/config.ru", env: {})
    Dir.mktmpdir("rbpf-redmine") do |directory|
      server = new(directory)
      server.start(workers, rackup, env)
      yield server
    ensure
      server&.stop
    end
  end

  attr_reader :pid, :port

  def initialize(directory)
    @directory = directory
    FileUtils.mkdir_p(%w[config log tmp files].map { "#{directory}/#{_1}" })
    File.write("#{directory}/config/secret_key.txt", SecureRandom.hex(32))
    File.write("#{directory}/config/database.yml",
               "production: {adapter: sqlite3, database: #{directory}/db.sqlite3, pool: 5, timeout: 5000}\n")
    @env = { "RAILS_ENV" => "production", "REDMINE_INSTANCE" => "../../../..#{directory}", "BUNDLE_FROZEN" => "true" }
    seed("#{directory}/db.sqlite3")
  end

  def start(workers, rackup, env)
    log = "#{@directory}/puma.log"
    @pid = spawn(@env.merge(env), "puma", "--dir", ROOT, "-b", "tcp://127.0.0.1:0", "-w", workers.to_s, "-t", "4:4",
                 *("--preload" if workers.positive?), rackup, %i[out err] => log, pgroup: true)
    1200.times do
      break if (@port = File.read(log)[%r{Listening on http://127.0.0.1:(\d+)}, 1]) || Process.wait(@pid, Process::WNOHANG)

      sleep 0.1
    end
    raise "Puma did not start:\n#{File.read(log)}" unless @port

    PAGES.each { get(_1) }
  end

  def stop
    Process.kill(:KILL, -pid) && Process.wait(pid) if pid
  rescue Errno::ESRCH, Errno::ECHILD
    nil
  end

  def get(path)
    Net::HTTP.start("127.0.0.1", port, nil) { _1.get(path) }.tap(&:value).body
  end

  # Requests the pages in turn while the block runs, for at most an hour.
  def under_load(pages = PAGES, connections: 1)
    deadline = Time.now + 3600
    clients = Array.new(connections) do |first|
      Thread.new { pages.rotate(first).cycle { |page| Time.now < deadline ? get(page) : break } }
    end
    yield
  ensure
    deadline = Time.now
    clients.each(&:join)
  end

  private

  # Seeding takes a boot of its own, so it is kept for the day. The activity page shows only recent days.
  def seed(database)
    cached = "#{Paths::CACHE}/redmine/#{Date.today}.sqlite3"
    return FileUtils.cp(cached, database) if File.exist?(cached)

    FileUtils.cp(EMPTY_DATABASE, database)
    system(@env, Paths::SYSTEM_RUBY, "-W0", "#{Paths::WORKLOADS}/redmine_seed.rb", chdir: ROOT, exception: true)
    FileUtils.mkdir_p(File.dirname(cached))
    FileUtils.cp(database, "#{cached}.#{Process.pid}")
    File.rename("#{cached}.#{Process.pid}", cached)
  end
end
