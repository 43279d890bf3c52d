# frozen_string_literal: true

# Runs clang-tidy on the files named, two at a time.
#
# Nearly all of its time goes to the libraries' headers, so C++ files are first checked joined into one. A group with a
# finding is split, by directory and then by file. Only a single file's findings count, so files need not avoid one
# another's names: that just takes longer.

require "json"
require "open3"
require "shellwords"
require "tempfile"

JOBS = 2
TIDY = %w[clang-tidy --quiet --config-file=.clang-tidy].freeze
# The search paths and macros of every target together. Other flags are for the build's compiler.
BUILD_FLAGS = JSON.parse(File.read("build/compile_commands.json")).flat_map do |entry|
  Shellwords.split(entry["command"]).join("\0").scan(/\0(-[ID]|-isystem\0)([^\0]+)/).map { _1.join.delete("\0") }
end.uniq.freeze

# The layout generator compiles against an installed Ruby's VM header, which was preprocessed for GCC.
def layout_flags
  headers = RbConfig::CONFIG.values_at("rubyhdrdir", "rubyarchhdrdir")
  ["-std=gnu2x", "-w", "-D__malloc__(...)=", *%w[32 64 128 32x 64x].map { "-D_Float#{_1}=double" },
   "-DMJIT_MIN_HEADER=\"#{Dir["#{headers.last}/rb_mjit_min_header*"].first}\"", *headers.map { "-I#{_1}" }]
end

def flags(files)
  return layout_flags if files.first.start_with?("scripts/layout/")
  return ["-std=gnu++20", *BUILD_FLAGS] if files.first.end_with?(".cpp")
  return BUILD_FLAGS unless files.first.end_with?(".bpf.c")

  %W[-target bpf -ffreestanding -D__TARGET_ARCH_x86 -Iinclude -Ivmlinux -idirafter /usr/include/#{`uname -m`.chomp}-linux-gnu]
end

# Returns the findings, or nil if there are none.
def tidy(path, flags)
  output, status = Open3.capture2e(*TIDY, path, "--", *flags)
  output unless status.success?
end

# A file's text, with the headers beside it named by their full paths.
def relocated(file)
  File.read(file, encoding: "UTF-8").gsub(/(?<=^#include ")[^"]+/) do |header|
    path = File.expand_path(header, File.dirname(file))
    File.file?(path) ? path : header
  end
end

# The commands all use the same private names, and the fuzz targets have the same entry point.
def set_apart(text, name)
  text = text.sub("namespace rbpf::cli {", "namespace rbpf::cli::#{name}_file {") if text.match?(/^Command \w+\(\) \{/)
  text.sub("LLVMFuzzerTestOneInput", name)
end

def tidy_joined(files)
  Tempfile.create(%w[joined .cpp]) do |joined|
    files.each { joined.puts(set_apart(relocated(_1), File.basename(_1, ".cpp"))) }
    joined.flush
    tidy(joined.path, flags(files))
  end
end

def split(files)
  directories = files.group_by { File.dirname(_1) }.values
  directories.one? ? files.map { [_1] } : directories
end

# Returns the groups that have a finding, with it.
def failures(groups)
  queue = Queue.new(groups).close
  Array.new(JOBS) do
    Thread.new do
      found = []
      while (files = queue.pop)
        finding = files.one? ? tidy(files.first, flags(files)) : tidy_joined(files)
        found << [files, finding] if finding
      end
      found
    end
  end.flat_map(&:value)
end

# A file with its own `main` cannot be joined with another.
joinable, single = ARGV.partition { _1.end_with?(".cpp") && !File.binread(_1).match?(/^int main/) }
groups = joinable.group_by { _1[%r{\A[^/]+}] }.values + single.map { [_1] }
findings = []
until groups.empty?
  final, joined = failures(groups).partition { |files, _| files.one? }
  findings += final.map(&:last)
  joined.each { |files, finding| warn "Splitting #{files.size} files, for: #{finding[/(?<=error: ).*/]}" }
  groups = joined.flat_map { |files, _| split(files) }
end
puts findings
exit findings.empty?
