// What a thread is working on: its request or its job, and the values that the user asked for.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rbpf/walk/layout.h"
#include "rbpf/walk/records.h"

namespace rbpf::ruby {

struct Method;

/// A method of a framework that is on the stack throughout a request or a job.
struct Landmark {
  std::string_view method;
  std::string_view label;
  walk_mark_kind kind;
};

/// Of those with one label, the innermost frame counts.
inline constexpr std::array landmarks{
    // Unlike the action's own method, it lasts through rendering.
    Landmark{"ActionController::Metal#dispatch", "endpoint", WALK_CLASS_OF_SELF_AND_ARGUMENT},
    Landmark{"ActiveJob::Execution#perform_now", "job", WALK_CLASS_OF_SELF},
    Landmark{"Sidekiq::Processor#execute_job", "job", WALK_CLASS_OF_ARGUMENT},
};
static_assert(landmarks.size() <= WALK_MAX_MARKS);

/// Classes that only hand a job on to its real class.
inline constexpr std::array<std::string_view, 2> job_wrappers{"ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper",
                                                              "Sidekiq::ActiveJob::Wrapper"};

/// Which of the landmarks a method is.
std::optional<uint8_t> landmark_of(const Method& method);
walk_mark mark_of(const Method& method, const Landmark& landmark);

struct Tag {
  /// Reads "NAME=thread:KEY" or "NAME=fiber:KEY". Throws UsageError.
  static Tag parse(std::string_view text);

  std::string name;
  walk_tag key;
};

std::vector<walk_tag> keys_of(const std::vector<Tag>& tags);

/// A note's text or number. Text that was cut ends in an ellipsis.
std::string text_of(const walk_note& note);

}  // namespace rbpf::ruby
