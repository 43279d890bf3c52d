// Messages for the user: one line each, on standard error, made printable. Safe to call from any thread.
#pragma once

#include <functional>
#include <string_view>

namespace rbpf::log {

/// Progress and hints. Silenced by set_quiet.
void info(std::string_view message);
/// Something that makes the result less than the user asked for.
void warn(std::string_view message);
void error(std::string_view message);

/// Draws a line that the next status or message replaces. Does nothing unless standard error is a terminal.
void status(std::string_view line);

void set_quiet(bool quiet);

/// Sends messages to `sink` instead, for a full-screen view. An empty sink restores standard error.
void redirect(std::function<void(std::string_view)> sink);

}  // namespace rbpf::log
