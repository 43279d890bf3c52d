#include "rbpf/ruby/image.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "rbpf/base/error.h"
#include "rbpf/ruby/machine_code.h"

namespace rbpf::ruby {
namespace {

std::string text_of(const os::ElfFile& file, std::string_view symbol) {
  const std::optional<uint64_t> address = file.exported(symbol);
  const std::string bytes = address ? file.bytes(*address, 32) : "";
  return bytes.substr(0, bytes.find('\0'));
}

Layout choose_layout(const std::string& version, const std::optional<Layout>& custom) {
  const auto fits = [&](const Layout& layout) { return version.starts_with(layout.version + '.'); };
  if (custom && fits(*custom)) return *custom;
  const std::vector<Layout>& known = built_in_layouts();
  if (const auto found = std::ranges::find_if(known, fits); found != known.end()) return *found;
  throw Unsupported(
      fmt::format("Ruby {} is not supported", version),
      fmt::format("rbpf knows {} to {}; for a newer one, pass --layout a file from scripts/generate-layout",
                  known.front().version, known.back().version));
}

/// Reads offsets and addresses out of exported functions.
class Accessors {
 public:
  Accessors(const os::ElfFile& file, std::string_view version) : file_(file), version_(version) {}

  /// The first offset that is too large for the wrappers around a struct, and so belongs to the struct itself.
  int first_deep_field(std::string_view function) const { return checked(function, deep_fields(function).front()); }
  int last_deep_field(std::string_view function) const { return checked(function, deep_fields(function).back()); }

  int last_field(std::string_view function) const {
    const std::vector<Access> accesses = trace(function);
    const auto found = std::ranges::find(accesses.rbegin(), accesses.rend(), Access::field, &Access::kind);
    if (found == accesses.rend()) throw unrecognized(function);
    return checked(function, found->value);
  }

  /// The first variable read, through the GOT if need be.
  uint64_t first_variable(std::string_view function) const {
    const std::vector<Access> accesses = trace(function);
    const auto found = std::ranges::find(accesses, Access::global, &Access::kind);
    if (found == accesses.end() || found + 1 == accesses.end()) throw unrecognized(function);
    if (found[1] != Access{Access::field, 0}) return found->value;
    if (const auto relocation = file_.relocation_at(found->value)) return relocation->value;
    uint64_t address = 0;
    file_.bytes(found->value, sizeof address).copy(reinterpret_cast<char*>(&address), sizeof address);
    return address;
  }

  ContextVariable thread_local_variable(std::string_view function) const {
    const std::vector<Access> accesses = trace(function);
    if (const auto variable = thread_local_in(accesses)) return *variable;
    // On arm64 the access is in a function of its own.
    const auto call = std::ranges::find(accesses, Access::call, &Access::kind);
    if (const auto variable = call == accesses.end() ? std::nullopt : thread_local_in(trace_at(call->value))) {
      return *variable;
    }
    throw unrecognized(function);
  }

 private:
  Unsupported unrecognized(std::string_view function) const {
    return {fmt::format("this build of Ruby {} has a {} that rbpf cannot follow", version_, function),
            "use a build with optimization and without a modular GC, or report its `ruby -v` and configure options"};
  }

  int checked(std::string_view function, int64_t offset) const {
    if (offset < 0 || offset > INT16_MAX) throw unrecognized(function);
    return static_cast<int>(offset);
  }

  std::vector<Access> trace_at(uint64_t address) const {
    return trace_accesses(file_.machine(), file_.bytes(address, 512), address);
  }

  /// A function that only hands on to another is as good as that one.
  std::vector<Access> trace(std::string_view function) const {
    const std::optional<uint64_t> address = file_.exported(function);
    if (!address) throw unrecognized(function);
    std::vector<Access> accesses = trace_at(*address);
    return accesses.size() == 1 && accesses[0].kind == Access::call ? trace_at(accesses[0].value) : accesses;
  }

  std::vector<int64_t> deep_fields(std::string_view function) const {
    std::vector<int64_t> offsets;
    for (const Access& access : trace(function)) {
      if (access.kind == Access::field && access.value >= 64) offsets.push_back(access.value);
    }
    if (offsets.empty()) throw unrecognized(function);
    return offsets;
  }

  std::optional<ContextVariable::Model> model_at(uint64_t address) const {
    const auto relocation = file_.relocation_at(address);
    switch (relocation ? relocation->type : 0) {
      case R_X86_64_TPOFF64:
      case R_AARCH64_TLS_TPREL:
        return ContextVariable::loaded_offset;
      case R_X86_64_DTPMOD64:
      case R_AARCH64_TLS_DTPMOD:
        return ContextVariable::module;
      case R_X86_64_TLSDESC:
      case R_AARCH64_TLSDESC:
        return ContextVariable::descriptor;
      default:
        return std::nullopt;
    }
  }

  std::optional<ContextVariable> thread_local_in(const std::vector<Access>& accesses) const {
    for (auto access = accesses.begin(); access != accesses.end(); ++access) {
      if (access->kind == Access::thread_offset)
        return ContextVariable{ContextVariable::fixed_offset, 0, access->value};
      if (access->kind != Access::address && access->kind != Access::global) continue;
      const auto model = model_at(access->value);
      // The relocation may stand for the library's whole block, and then the load that follows picks the variable.
      const auto load = std::ranges::find(access, accesses.end(), Access::field, &Access::kind);
      if (model && load != accesses.end()) {
        return ContextVariable{*model, static_cast<uint64_t>(access->value), load->value};
      }
    }
    return std::nullopt;
  }

  const os::ElfFile& file_;
  std::string_view version_;
};

void derive_offsets(Image& image, const Accessors& code) {
  Layout& layout = image.layout;
  walk_layout& walk = layout.walk;
  image.vm_objspace = code.first_deep_field("rb_during_gc");
  walk.gc_flags = code.last_field("rb_during_gc");
  walk.gc_count = code.last_deep_field("rb_gc_count");
  walk.gc_major_count = walk.gc_count - layout.major_count_before_count;
  walk.thread_status = code.first_deep_field("rb_thread_wakeup_alive");
  walk.thread_name = code.first_deep_field(layout.thread_name_anchor) + layout.thread_name_after_anchor;
  walk.fiber_prev = code.first_deep_field("rb_fiber_alive_p") - layout.fiber_prev_before_status;
  image.mutex_size = image.machine == EM_AARCH64 && image.uses_glibc ? 48 : 40;
  walk.vm_lock_owner = layout.vm_lock ? layout.vm_lock + image.mutex_size : 0;
  if (!walk.thread_ractor) layout.vm_main_thread += image.mutex_size;
  if (layout.class_names == ClassNames::shapes) image.vm_shapes = code.first_deep_field("rb_shape_get_shape_by_id");
}

std::vector<Image::Range> variable_data(const os::ElfFile& file) {
  uint64_t constant_until = 0;
  for (const auto& segment : file.segments()) {
    if (segment.type == PT_GNU_RELRO) constant_until = segment.address + segment.size;
  }
  std::vector<Image::Range> ranges;
  for (const auto& segment : file.segments()) {
    const Image::Range range{std::max(segment.address, constant_until), segment.address + segment.size};
    if (segment.type == PT_LOAD && segment.flags & PF_W && range.start < range.end) ranges.push_back(range);
  }
  return ranges;
}

}  // namespace

std::optional<Image> Image::read(const os::ElfFile& file, const std::optional<Layout>& custom) {
  // A program that links libruby may hold copies of its variables, but not of its functions.
  const std::optional<uint64_t> last_core_class = file.exported("rb_cComplex");
  if (!last_core_class || !file.exported("rb_thread_current") || text_of(file, "ruby_engine") != "ruby") {
    return std::nullopt;
  }
  Image image;
  image.version = text_of(file, "ruby_version");
  image.layout = choose_layout(image.version, custom);
  image.machine = file.machine();
  image.uses_glibc = file.links_name_starting("GLIBC_");
  image.last_core_class = *last_core_class;
  image.zjit_entry = file.exported("rb_zjit_entry").value_or(0);
  image.data = variable_data(file);

  const Accessors code(file, image.version);
  derive_offsets(image, code);
  image.vm_pointer = code.first_variable("rb_during_gc");
  image.context = image.layout.has_thread_local_ec
                      ? code.thread_local_variable("rb_thread_current")
                      : ContextVariable{ContextVariable::global, code.first_variable("rb_thread_current")};
  return image;
}

}  // namespace rbpf::ruby
