// Exceptions mode: a uprobe where Ruby raises. It is set on the file, since one on a process would miss the first
// raises of each fork, and takes a tenth of a second to remove.
#include <sys/mman.h>
#include <sys/stat.h>

#include <list>

#include "event_source.h"
#include "rbpf/native/unwind_table.h"
#include "rbpf/ruby/probe_points.h"

namespace rbpf::modes {
namespace {

using namespace std::chrono_literals;

struct RaisePoint {
  Fd file;
  uint64_t offset = 0;
  struct stat status {};
  bool is_patched = false;  ///< the process has a breakpoint there already

  /// Through overlay mounts one file has many devices, and the kernel would call two uprobes on it for each raise.
  /// Snapshots of a volume look just as alike, but are other files.
  bool is_covered_by(const struct stat& other) const {
    const auto traits = [](const struct stat& s) {
      return std::tuple(static_cast<uint32_t>(s.st_ino), s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec);
    };
    return traits(status) == traits(other) && (status.st_dev == other.st_dev || is_patched);
  }
};

/// Empty if the process has gone.
std::optional<RaisePoint> raise_point_of(pid_t pid, const ruby::Vm& vm) {
  RaisePoint point{os::open_mapped_file(pid, vm.code)};
  const std::optional<os::ElfFile> elf = os::ElfFile::open(Fd(dup(point.file.get())));
  if (!elf || fstat(point.file.get(), &point.status) != 0) return std::nullopt;
  const std::vector<native::Range> functions = native::UnwindTable::read(*elf).functions;
  const uint64_t address = ruby::find_raise_point(*elf, [&](uint64_t start) {
    const std::optional<native::Range> function = native::range_at(functions, start);
    return function && function->start == start ? function->size() : 0;
  });
  const uint64_t loaded = vm.load_bias + address;
  point.offset = elf->code_offset(address).value();
  std::string code(4, '\0');
  point.is_patched = os::ProcessMemory(pid).read(loaded, code.data(), code.size()) && code != elf->bytes(address, 4);
  return point;
}

/// On a file that nothing runs.
Fd open_idle_uprobe() {
  const Fd file(memfd_create("rbpf", MFD_CLOEXEC));
  std::ignore = ftruncate(file.get(), 4096);
  return probe::open_uprobe(file, 0);
}

class ExceptionSource final : public EventSource {
 public:
  using EventSource::EventSource;

  profile::Metadata describe() const override {
    const profile::ValueType raises{"exceptions", "count"};
    return {.sample_types = {raises}, .period_type = raises, .period = 1};
  }

  /// A uprobe keeps its file's mount busy, so it must not stay long after the last process.
  Clock::time_point tend() override {
    const Clock::time_point now = Clock::now();
    if (now >= next_sweep_) {
      next_sweep_ = now + 1s;
      for (Uprobe& uprobe : uprobes_) {
        std::erase_if(uprobe.images, [&](const auto& image) { return !is_in_use(image.get()); });
        if (!uprobe.images.empty()) uprobe.used_at = now;
      }
      uprobes_.remove_if([&](const Uprobe& uprobe) { return now - uprobe.used_at > 5s; });
    }
    return EventSource::tend();
  }

 private:
  struct Uprobe {
    Fd event;
    struct stat file {};
    std::vector<std::shared_ptr<const ruby::Image>> images;
    Clock::time_point used_at = Clock::now();
  };

  bool is_in_use(const ruby::Image* image) const {
    return std::ranges::any_of(context_.registry.all(), [&](const auto& entry) {
      return entry.second.vm && entry.second.vm->image.get() == image && !entry.second.has_exited;
    });
  }

  void cover(targets::Target& target) override {
    const std::shared_ptr<const ruby::Image> image = target.vm->image;
    if (std::ranges::any_of(uprobes_, [&](const Uprobe& uprobe) { return std::ranges::count(uprobe.images, image); })) {
      return;
    }
    std::optional<RaisePoint> point;
    target.read([&point, pid = target.pid(), vm = target.vm] { point = raise_point_of(pid, *vm); });
    if (!point) return;
    if (context_.options.is_trial) return events_.count_raises_at(open_idle_uprobe());
    auto uprobe = std::ranges::find_if(uprobes_, [&](const Uprobe& known) { return point->is_covered_by(known.file); });
    if (uprobe == uprobes_.end()) {
      Fd event;
      target.read([&] { event = probe::open_uprobe(point->file, point->offset); });
      events_.count_raises_at(event);
      uprobe = uprobes_.insert(uprobe, {std::move(event), point->status});
    }
    uprobe->images.push_back(image);
  }

  void on_event(const probe::RawSample& sample, targets::Target& target) override {
    const auto note = std::ranges::find(sample.notes, WALK_ABOUT_EVENT, &walk_note::subject);
    const std::string_view name = note == sample.notes.end() ? "" : context_.resolver.name_of(note->of_class, target);
    book(sample, target, "exception", name.empty() ? "(unresolved)" : name);
  }

  std::list<Uprobe> uprobes_;
  Clock::time_point next_sweep_;
};

}  // namespace

std::unique_ptr<Source> make_exception_source(const Context& context) {
  return std::make_unique<ExceptionSource>(context);
}

}  // namespace rbpf::modes
