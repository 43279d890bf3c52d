# frozen_string_literal: true

# `rbpf record` on programs that nothing was tuned to, as Debian ships them, beside rbspy and stackprof. The targets are
# those set for Redmine.
require "socket"
require_relative "support/profilers"

RATE = 999
BOOT = 2.5

# The time inside stackprof's sampling, without that of its signal.
def stackprof_cost(pid)
  100.times { Process.kill(:URG, pid) && sleep(0.01) }
  Meter.median(File.readlines(Bench.scratch("stackprof")).map(&:to_i)) / 1e3
end

def compare(pid, main_thread_works)
  cost = Profilers.rbpf(pid, "-r", RATE, warm_up: 2, seconds: 2)
  bpf, own = cost.per_sample(RATE)
  rbspy = Profilers.rbspy(pid, RATE, 1)
  Bench.report "mean depth", cost.mean_depth
  Bench.report "rbspy --nonblocking, per sample", rbspy, "µs"
  Bench.report "stackprof, per sample, less its signal", stackprof_cost(pid), "µs" if main_thread_works
  Bench.report "rbpf in the kernel", bpf, "µs", at_most: rbspy / 200
  Bench.report "rbpf in the kernel and in user space", bpf + own, "µs", at_most: rbspy / 100
  Bench.report "peak memory, with the maps", cost.megabytes, "MB", at_most: 30
  Bench.report "unresolved frames", cost.unresolved_percent, "%", at_most: 0.1
  Bench.report "lost samples", cost.stats["lost_samples"], at_most: 0
end

# Methods are still being read after so short a warm-up. The trap of a watchpoint or a uprobe is in neither figure.
def try_modes(pid)
  Profilers::VARIANTS.each do |variant|
    Bench.attempt do
      cost = Profilers.rbpf(pid, *variant, warm_up: 1, seconds: 1)
      Bench.report "#{variant.join(" ")}: BPF and rbpf, of its time", 100 * (cost.bpf + cost.own) / cost.work, "%",
                   at_most: (3 if Profilers::EVENT_MODES.include?(variant.last))
    end
  end
end

def measure(name, *arguments, env: {}, main_thread_works: true)
  [[], ["--yjit"]].each do |jit|
    puts "#{name}#{" with YJIT" unless jit.empty?}"
    Bench.running({ "STACKPROF_TIMES" => Bench.scratch("stackprof"), **env }, Paths::SYSTEM_RUBY, "-W0", *jit,
                  "-r#{Paths::WORKLOADS}/stackprof_meter.rb", Paths.which(name), *arguments,
                  chdir: Bench.scratch(""), out: File::NULL) do |pid|
      sleep BOOT
      compare(pid, main_thread_works)
      try_modes(pid) if jit.empty?
    end
  end
end

def gem_file(gem, path) = "#{Gem::Specification.find_by_name(gem).gem_dir}/#{path}"

Bench.case("rubocop") { measure("rubocop", "--cache", "false", "--no-parallel", "--force-default-config", RbConfig::CONFIG["rubylibdir"]) }

Bench.case("asciidoctor") do
  FileUtils.cp(gem_file("asciidoctor", "data/reference/syntax.adoc"), Bench.scratch("syntax.adoc"))
  File.write(Bench.scratch("book.adoc"), File.read(Bench.scratch("syntax.adoc")) * 20)
  measure("asciidoctor", "-q", "-o", "-", *["book.adoc"] * 3000)
end

Bench.case("jekyll") do
  pages = Dir["#{Paths::ROOT}/docs/*.md"].map { "---\nlayout: page\n---\n{% raw %}\n#{File.read(_1)}{% endraw %}\n" }
  FileUtils.mkdir_p(%w[_posts _layouts].map { Bench.scratch("site/#{_1}") })
  File.write(Bench.scratch("site/_layouts/page.html"),
             "{% for post in site.posts limit: 30 %}<a href='{{ post.url }}'>{{ post.title | escape }}</a>{% endfor %}{{ content }}")
  3000.times { File.write(Bench.scratch("site/_posts/2020-01-01-post#{_1}.md"), pages[_1 % pages.size] * 2) }
  measure("jekyll", "build", "--quiet", "--disable-disk-cache", "--source", "site", "--destination", "built")
end

Bench.case("sidekiq") do
  port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
  Bench.running("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", chdir: Bench.scratch("")) do |_, log|
    Profilers.await(log, "Ready to accept")
    measure("sidekiq", "-c", 4, "-r", "#{Paths::WORKLOADS}/endless_jobs.rb",
            env: { "REDIS_URL" => "redis://127.0.0.1:#{port}" }, main_thread_works: false)
  end
end
