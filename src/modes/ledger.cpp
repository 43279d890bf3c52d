#include "rbpf/modes/ledger.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace rbpf::modes {
namespace {

using namespace std::chrono_literals;

// A tag may have a new value with every request.
constexpr size_t max_label_sets = 1 << 20;

/// What a Ruby process is doing when it has no Ruby frames.
std::string_view outside_name(const walk_sample& sample, const targets::Target& target) {
  const Duration age(sample.time_ns - target.announcement.start_ns);
  const bool is_main_thread = sample.tid == target.announcement.pid;
  if (sample.activity == WALK_EXITING)
    return is_main_thread || target.has_exited ? "(process exit)" : "(native thread)";
  if (sample.activity != WALK_OUTSIDE_RUBY) return age > 1s ? "(unresolved)" : "(process start)";
  if (!is_main_thread) return sample.thread ? "(thread start)" : "(native thread)";
  if (target.is_fork()) return "(process exit)";
  // Later than this, it is the main thread of a program that embeds Ruby.
  return age < 5s ? "(process start)" : "(native thread)";
}

}  // namespace

void Ledger::open(profile::Profile& profile) {
  profile_ = &profile;
  tally_ = {};
  last_labels_.clear();
  monotonic_to_unix_ = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
}

Entry Ledger::entry_of(const probe::RawSample& sample, targets::Target& target) {
  const walk_sample& header = sample.header;
  Entry entry{resolver_.stack_of(header, target), labels_of(header, target)};
  entry = with_context(entry, sample, target);
  if (header.activity != WALK_IN_RUBY) entry = with_frame(entry, outside_name(header, target));
  entry.stack = resolve::push_collection(*profile_, entry.stack, header);
  entry.stack = resolver_.with_native_leaf(entry.stack, header);
  return entry;
}

Entry Ledger::entry_of(const targets::Target& target) { return {{}, labels_of({.process = target.id()}, target)}; }

Entry Ledger::with_context(Entry entry, const probe::RawSample& sample, targets::Target& target) {
  const auto& depths = entry.stack.landmark_depths;
  for (size_t i = 0; i < depths.size(); ++i) {
    if (depths[i] == 0) continue;
    const ruby::Landmark& landmark = ruby::landmarks[i];
    const auto note = std::ranges::find_if(sample.notes, [&](const walk_note& one) {
      return one.subject == WALK_ABOUT_MARK && one.index == i && one.depth + 1 == depths[i];
    });
    if (note == sample.notes.end()) {
      resolver_.mark(i, entry.stack, sample.header, target);
      entry.lacks_context = true;
      continue;
    }
    const bool is_outer = std::ranges::any_of(ruby::landmarks, [&](const ruby::Landmark& other) {
      return other.label == landmark.label && depths[&other - ruby::landmarks.data()] > depths[i];
    });
    std::string value(is_outer ? "" : resolver_.name_of(note->of_class, target));
    if (value.empty() || std::ranges::count(ruby::job_wrappers, value) > 0) continue;
    if (landmark.kind == WALK_CLASS_OF_SELF_AND_ARGUMENT)
      value = note->length ? fmt::format("{}#{}", value, ruby::text_of(*note)) : "";
    entry = with_label(entry, landmark.label, value);
  }
  // In the order of the options, so that equal labels make one set.
  for (const ruby::Tag& tag : tags_) {
    for (const walk_note& note : sample.notes) {
      if (note.subject != WALK_ABOUT_TAG) continue;
      const walk_tag& key = tags_[note.index].key;
      if (key.name != tag.key.name || key.is_in_fiber != tag.key.is_in_fiber) continue;
      entry =
          with_label(entry, tag.name, profile_->label_sets.size() < max_label_sets ? ruby::text_of(note) : "(other)");
      break;
    }
  }
  return entry;
}

Entry Ledger::with_frame(Entry entry, std::string_view name) {
  entry.stack = resolve::push_synthetic(*profile_, entry.stack, name);
  return entry;
}

Entry Ledger::with_label(Entry entry, std::string_view key, std::string_view value) {
  if (value.empty()) return entry;
  profile::LabelSet labels = profile_->label_sets[entry.labels];
  labels.push_back({profile_->intern(key), profile_->intern(value), 0});
  entry.labels = profile_->label_sets.intern(labels);
  return entry;
}

profile::LabelSetId Ledger::labels_of(const walk_sample& sample, const targets::Target& target) {
  if (sample.lane >= last_labels_.size()) last_labels_.resize(sample.lane + 1);
  ThreadLabels& last = last_labels_[sample.lane];
  const std::string_view thread(sample.thread_name, strnlen(sample.thread_name, sizeof sample.thread_name));
  if (last.process == sample.process && last.tid == sample.tid && last.thread == thread) return last.id;

  profile::Profile& profile = *profile_;
  // A task that is nearly gone has no id left in a PID namespace.
  profile::LabelSet labels{{profile.intern("pid"), {}, target.pid()},
                           {profile.intern("tid"), {}, sample.tid ? sample.tid : target.pid()}};
  if (!thread.empty()) labels.push_back({profile.intern("thread"), profile.intern(thread), 0});
  for (const auto& [key, value] : registry_.identity_of(target)) {
    labels.push_back({profile.intern(key), profile.intern(value), 0});
  }
  last = {sample.process, sample.tid, std::string(thread), profile.label_sets.intern(labels)};
  return last.id;
}

void Ledger::book(const Entry& entry, Duration time, int64_t count, int64_t weight) {
  const std::array values{count, weight};
  profile_->add({entry.stack.id, entry.labels, timeline_ ? (time + monotonic_to_unix_).count() : 0},
                std::span(values).first(profile_->metadata.sample_types.size()));
}

void Ledger::add(const Entry& entry, uint64_t time_ns, int64_t count, int64_t weight) {
  if (count == 0 && weight == 0) return;
  book(entry, Duration(time_ns), count, weight);
  tally_.samples += count;
  tally_.frames += count * entry.stack.depth;
  tally_.unresolved_frames += count * entry.stack.unresolved;
  tally_.truncated_stacks += entry.stack.is_truncated ? count : 0;
}

void Ledger::add_lost(uint64_t count, uint64_t weight) {
  if (count == 0) return;
  book(with_frame({}, "(lost samples)"), Clock::now().time_since_epoch(), static_cast<int64_t>(count),
       static_cast<int64_t>(weight));
  tally_.lost_samples += count;
}

}  // namespace rbpf::modes
