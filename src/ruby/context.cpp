#include "rbpf/ruby/context.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>

#include "rbpf/ruby/method.h"
#include "rbpf/walk/tags.h"

namespace rbpf::ruby {

std::optional<uint8_t> landmark_of(const Method& method) {
  const auto* found = std::ranges::find(landmarks, method.name, &Landmark::method);
  if (found == landmarks.end() || !method.local_count) return std::nullopt;
  return found - landmarks.begin();
}

walk_mark mark_of(const Method& method, const Landmark& landmark) {
  // The locals lie in order below the three words that end at the ep.
  return {.bytecode = method.lines.bytecode(),
          .size = 8 * method.lines.words(),
          .argument = static_cast<uint16_t>(8 * (method.local_count.value_or(0) + 2)),
          .kind = static_cast<uint16_t>(landmark.kind)};
}

Tag Tag::parse(std::string_view text) {
  std::string name, place, key;
  if (!RE2::FullMatch(std::string(text), R"(([A-Za-z_]\w*)=(thread|fiber)::?(.+))", &name, &place, &key)) {
    throw UsageError(fmt::format("'{}' is not a tag", text),
                     "write NAME=thread:KEY or NAME=fiber:KEY, with letters, digits and _ in the NAME");
  }
  if (key.size() > WALK_NOTE_TEXT_SIZE) {
    throw UsageError(fmt::format("the key of the tag '{}' is too long", name),
                     fmt::format("use one of at most {} bytes", int{WALK_NOTE_TEXT_SIZE}));
  }
  walk_note note{};
  note.length = key.copy(note.text, sizeof note.text);
  return {name, {walk_name_hash(&note), place == "fiber"}};
}

std::vector<walk_tag> keys_of(const std::vector<Tag>& tags) {
  std::vector<walk_tag> keys(tags.size());
  std::ranges::transform(tags, keys.begin(), &Tag::key);
  return keys;
}

std::string text_of(const walk_note& note) {
  if (note.is_number) return std::to_string(static_cast<int64_t>(note.words[0]));
  if (note.length <= sizeof note.text) return {note.text, note.length};
  return std::string(note.text, sizeof note.text) + "…";
}

}  // namespace rbpf::ruby
