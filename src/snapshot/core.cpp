// A dump leaves out what mapped files hold unchanged, so the Ruby that it ran must be at hand, and must be the same.
#include <absl/strings/strip.h>
#include <fmt/core.h>

#include <algorithm>

#include "rbpf/os/core_file.h"
#include "rbpf/ruby/finder.h"
#include "reader.h"

namespace rbpf::snapshot {
namespace {

constexpr size_t max_candidates = 16;
constexpr std::string_view pass_the_file = "pass a copy of the one that the process ran with --ruby FILE";
constexpr std::string_view dump_it_all =
    "take another, with `ulimit -c unlimited`, room on the disk and bit 0 set in /proc/PID/coredump_filter";

/// The file that holds the VM's code.
struct Binary {
  std::string path;
  os::ElfFile elf;
  std::shared_ptr<const ruby::Image> image;
  std::optional<uint64_t> load_bias;  ///< empty if the dump does not say where it was
  bool is_verified = false;
};

const os::ElfFile::Segment* first_segment(const os::ElfFile& elf) {
  const auto found = std::ranges::find(elf.segments(), uint32_t{PT_LOAD}, &os::ElfFile::Segment::type);
  return found == elf.segments().end() || found->offset != 0 ? nullptr : &*found;
}

/// Dumps keep an ELF file's first page, which has its build id and its segments' sizes. Empty if this one did not.
std::optional<bool> begins_alike(const os::CoreFile& core, uint64_t address, const os::ElfFile& elf) {
  const std::string in_file = elf.bytes(first_segment(elf)->address, 4096);
  std::string in_dump(in_file.size(), '\0');
  if (!core.read(address, in_dump.data(), in_dump.size())) return std::nullopt;
  return in_dump == in_file;
}

/// Empty if it is no Ruby. `start` is where the dump says that it was mapped.
std::optional<Binary> open_binary(const os::CoreFile& core, const std::string& path, std::optional<uint64_t> start,
                                  const Options& options) {
  Fd file = os::open_regular_file(path);
  if (!file) throw os_error(fmt::format("cannot open {}, which the dump needs", path), errno, pass_the_file);
  const auto changed = [&] {
    return Error(fmt::format("{} is not the file that the process had loaded", path), pass_the_file);
  };
  std::optional<os::ElfFile> elf = os::ElfFile::open(std::move(file));
  if (!elf || !first_segment(*elf)) {
    if (options.ruby_file || path.find("libruby") != std::string::npos) throw changed();
    return std::nullopt;
  }
  // If it was mapped twice, the loader came first, and so has the higher address.
  for (auto region = core.regions().rbegin(); !start && region != core.regions().rend(); ++region) {
    if (begins_alike(core, region->address, *elf) == true) start = region->address;
  }
  const std::optional<bool> is_same = start ? begins_alike(core, *start, *elf) : std::nullopt;
  if (is_same == false) throw changed();
  std::optional<ruby::Image> image = ruby::Image::read(*elf, options.layout);
  if (!image) return std::nullopt;
  const auto bias = start ? std::optional(*start - first_segment(*elf)->address) : std::nullopt;
  return Binary{path, std::move(*elf), std::make_shared<ruby::Image>(std::move(*image)), bias, is_same.has_value()};
}

std::vector<os::CodeMapping> candidates_in(const os::CoreFile& core) {
  std::vector<os::CodeMapping> files;
  std::ranges::copy_if(core.facts().files, std::back_inserter(files), ruby::may_be_ruby);
  const auto is_libruby = [](const os::CodeMapping& file) {
    return file.path.find("/libruby", file.path.rfind('/')) != std::string::npos;
  };
  // The first failure is the one that is told.
  std::stable_partition(files.begin(), files.end(), is_libruby);
  files.resize(std::min(files.size(), max_candidates));
  return files;
}

Binary find_binary(const os::CoreFile& core, const Options& options) {
  if (core.facts().files.empty()) {
    if (!options.ruby_file) {
      throw Error("it has lost the list of the process's files, as a truncated dump from gdb has",
                  "name its libruby, or its executable if it has none, with --ruby FILE");
    }
    if (std::optional<Binary> binary = open_binary(core, *options.ruby_file, {}, options)) return std::move(*binary);
    throw Error(fmt::format("{} holds no Ruby VM", *options.ruby_file), "pass libruby, if the process had one");
  }
  std::optional<Error> failure;
  for (const os::CodeMapping& file : candidates_in(core)) {
    try {
      const std::string path = options.ruby_file.value_or(std::string(absl::StripSuffix(file.path, " (deleted)")));
      if (std::optional<Binary> binary = open_binary(core, path, file.start, options)) return std::move(*binary);
    } catch (const Error& error) {
      if (!failure) failure = error;
    }
  }
  throw failure.value_or(
      Error(fmt::format("its process ({}) was not Ruby", core.facts().program), "give the dump of one that was"));
}

/// The dump, with the binary's constants where it left them out.
class DumpedMemory : public os::Memory {
 public:
  DumpedMemory(const os::CoreFile& core, const Binary& binary) : core_(core), binary_(binary) {}

  bool read(uint64_t address, void* to, size_t size) const override {
    if (core_.read(address, to, size) || read_constants(address, to, size)) return true;
    // Null pointers are followed in the normal course of things.
    constexpr uint64_t lowest_mapping = 1 << 16;
    misses += address >= lowest_mapping && address >> 48 == 0 ? 1 : 0;
    return false;
  }

  bool trusts_binary = true;
  mutable uint64_t misses = 0;

 private:
  bool read_constants(uint64_t address, void* to, size_t size) const {
    if (!trusts_binary || !binary_.load_bias) return false;
    const uint64_t in_file = address - *binary_.load_bias;
    const auto holds_it = [&](const os::ElfFile::Segment& segment) {
      return segment.type == PT_LOAD && !(segment.flags & PF_W) && in_file - segment.address < segment.size;
    };
    if (std::ranges::none_of(binary_.elf.segments(), holds_it)) return false;
    // A segment's last page goes on past its end.
    std::string bytes = binary_.elf.bytes(in_file, size);
    bytes.resize(size);
    bytes.copy(static_cast<char*>(to), size);
    return true;
  }

  const os::CoreFile& core_;
  const Binary& binary_;
};

bool is_truncated(const os::CoreFile& core) { return core.size() < core.full_size(); }

std::string cause_of_loss(const os::CoreFile& core) {
  if (!is_truncated(core)) return "memory was filtered out of the dump, by coredump_filter or MADV_DONTDUMP";
  return fmt::format("the dump is truncated, to {} of its {} bytes", core.size(), core.full_size());
}

ruby::Vm find_vm(const os::CoreFile& core, const Binary& binary, DumpedMemory& memory) {
  if (binary.load_bias) {
    try {
      if (std::optional<ruby::Vm> vm = ruby::Vm::find(binary.image, *binary.load_bias, memory)) {
        // These were guesses at where the symbol table is.
        memory.misses = 0;
        return std::move(*vm);
      }
      if (!memory.misses) throw Error("its Ruby had not finished booting", "look at it with gdb");
    } catch (const Error&) {
      if (!memory.misses) throw;
    }
  }
  // Nothing has vouched for the file, and another build's constants would give wrong names.
  memory.trusts_binary = binary.is_verified;
  std::vector<ruby::Image::Range> ranges;
  for (const os::CoreFile::Region& region : core.regions())
    ranges.push_back({region.address, region.address + region.size});
  std::optional<ruby::Vm> vm = ruby::Vm::salvage(binary.image, binary.load_bias, memory, ranges);
  if (vm) return std::move(*vm);
  if (!binary.is_verified && is_truncated(core)) {
    throw Error(fmt::format("it has no VM that fits {}, and {}", binary.path, cause_of_loss(core)), dump_it_all);
  }
  throw Error(fmt::format("Ruby's VM is not in it, since {}", cause_of_loss(core)), dump_it_all);
}

/// The walk drops a running thread's innermost frame if it looks half written, as one that is missing does.
Walked walk_dumped(Reader& reader, ruby::Thread thread, const DumpedMemory& memory) {
  const uint64_t misses = memory.misses;
  Walked walked = reader.walk(thread);
  if (!std::exchange(thread.holds_gvl, false) || memory.misses == misses) return walked;
  if (reader.walk(thread).frames.size() > walked.frames.size()) walked.frames.push_back({.witness = WALK_UNREADABLE});
  return walked;
}

Process read_dump(const os::CoreFile& core, const Options& options) {
  const os::CoreFile::Facts& facts = core.facts();
  const Binary binary = find_binary(core, options);
  DumpedMemory memory(core, binary);
  const ruby::Vm vm = find_vm(core, binary, memory);

  Process process{.pid = facts.pid, .program = facts.program};
  Reader reader(vm, memory, options, process);
  for (const ruby::Thread& found : reader.begin()) {
    Thread& thread = reader.add(found, walk_dumped(reader, found, memory));
    thread.tid = found.tid;
    if (found.tid == facts.signalled_tid) thread.signal = facts.signal;
    if (found.is_main && thread.name.empty()) thread.name = facts.program;
  }
  const bool is_whole = std::ranges::none_of(process.threads, &Thread::has_unresolved);
  if (is_whole && (is_truncated(core) || (memory.misses && !process.notes.empty())))
    process.notes.push_back(cause_of_loss(core));
  reader.end(memory.misses || is_truncated(core)
                 ? cause_of_loss(core)
                 : "the garbage collector was moving their objects, or their memory is damaged");
  if (!binary.is_verified) {
    process.notes.push_back(
        fmt::format("the dump lacks the page that would show whether {} has changed since", binary.path));
  }
  return process;
}

}  // namespace

Process read_core(Fd file, std::string_view name, const Options& options) {
  const os::CoreFile core(std::move(file), name);
  try {
    return read_dump(core, options);
  } catch (const Error& error) {
    throw error.prefixed(fmt::format("cannot read the core dump '{}'", name));
  }
}

}  // namespace rbpf::snapshot
