#include "rbpf/analysis/filter.h"

#include <absl/strings/str_join.h>

#include "rbpf/analysis/origin.h"
#include "rbpf/profile/merge.h"

namespace rbpf::analysis {
namespace {

using namespace profile;

Column<FunctionId, bool> matching_functions(const Profile& profile, const std::optional<Pattern>& pattern) {
  Column<FunctionId, bool> matches(profile.functions);
  for_each_row(profile.functions,
               [&](FunctionId id, const Function& row) { matches[id] = pattern && pattern->matches(profile, row); });
  return matches;
}

Column<StackId, bool> matching_stacks(const Profile& profile, const std::optional<Pattern>& pattern) {
  const auto functions = matching_functions(profile, pattern);
  Column<StackId, bool> matches(profile.stacks);
  profile.for_each_stack([&](StackId id, const Stack& stack) {
    matches[id] = matches[stack.caller] || functions[profile.frames[stack.leaf].function];
  });
  return matches;
}

std::vector<size_t> choose_samples(const Profile& profile, const Filters& filters) {
  Column<LabelSetId, bool> wanted(profile.label_sets);
  for_each_row(profile.label_sets, [&](LabelSetId id, const LabelSet&) {
    wanted[id] = std::ranges::all_of(filters.where, [&](const auto& condition) {
      return condition.second.contains(profile.label(id, condition.first));
    });
  });
  const auto focused = matching_stacks(profile, filters.focus);
  const auto ignored = matching_stacks(profile, filters.ignore);
  std::vector<size_t> chosen;
  for_each_row(profile.samples, [&](size_t index, const Sample& sample) {
    if (wanted[sample.labels] && (!filters.focus || focused[sample.stack]) && !ignored[sample.stack]) {
      chosen.push_back(index);
    }
  });
  return chosen;
}

/// Builds stacks again, less the frames that the filters remove.
class Rewriter {
 public:
  Rewriter(const Profile& from, const Filters& filters, Profile& into)
      : from_(from),
        filters_(filters),
        into_(into),
        importer_(from, into),
        origins_(find_origins(from)),
        hidden_(matching_functions(from, filters.hide)) {}

  void copy(const std::vector<size_t>& samples) {
    Column<StackId, bool> needed(from_.stacks);
    for (const size_t index : samples) needed[from_.samples[index].stack] = true;
    from_.for_each_stack_upwards([&](StackId id, const Stack& stack) {
      if (needed[id]) needed[stack.caller] = true;
    });
    Column<StackId, StackId> rewritten(from_.stacks);
    from_.for_each_stack([&](StackId id, const Stack& stack) {
      if (needed[id]) rewritten[id] = push(rewritten[stack.caller], stack.leaf);
    });
    for (const size_t index : samples) {
      const Sample& sample = from_.samples[index];
      const StackId stack = rewritten[sample.stack] == StackId::empty ? placeholder() : rewritten[sample.stack];
      into_.add({stack, importer_.labels(sample.labels), sample.timestamp_ns}, from_.values(index));
    }
  }

 private:
  StackId push(StackId caller, FrameId frame) {
    const FunctionId function = from_.frames[frame].function;
    const Code& code = origins_[function];
    if (hidden_[function] || (filters_.application_only && code.origin != Origin::application)) return caller;
    if (filters_.fold_gems) {
      const FrameId previous = into_.stacks[caller].leaf;
      // Array#each between two of a gem's frames does not end the run.
      if (code.serves_caller && folded_frames_.contains(previous)) return caller;
      if (!code.gem.empty()) {
        const FrameId folded = folded_frame(code.gem);
        return folded == previous ? caller : into_.push(caller, folded);
      }
    }
    return into_.push(caller, importer_.frame(frame));
  }

  FrameId folded_frame(const std::string& gem) {
    const auto [entry, is_new] = frames_of_gems_.try_emplace(gem);
    if (is_new) folded_frames_.insert(entry->second = into_.intern_synthetic(folded_name(gem)));
    return entry->second;
  }

  /// Keeps the time of a sample that has no frame left.
  StackId placeholder() {
    return into_.push(StackId::empty,
                      into_.intern_synthetic(filters_.application_only ? outside_application : "(hidden)"));
  }

  const Profile& from_;
  const Filters& filters_;
  Profile& into_;
  Importer importer_;
  Origins origins_;
  Column<FunctionId, bool> hidden_;
  std::map<std::string, FrameId> frames_of_gems_;
  std::set<FrameId> folded_frames_;
};

}  // namespace

std::string Filters::describe() const {
  std::vector<std::string> words;
  for (const auto& [key, values] : where) {
    for (const std::string& value : values) words.push_back(absl::StrCat("--where ", key, "=", value));
  }
  if (focus) words.push_back("--focus " + focus->text());
  if (ignore) words.push_back("--ignore " + ignore->text());
  if (hide) words.push_back("--hide " + hide->text());
  if (fold_gems) words.emplace_back("--fold-gems");
  if (application_only) words.emplace_back("--app");
  return absl::StrJoin(words, " ");
}

Profile filter(const Profile& profile, const Filters& filters) {
  Profile result(profile.metadata);
  std::string& description = result.metadata.facts["filters"];
  description += (description.empty() ? "" : " ") + filters.describe();
  Rewriter(profile, filters, result).copy(choose_samples(profile, filters));
  return result;
}

}  // namespace rbpf::analysis
