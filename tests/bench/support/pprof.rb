# frozen_string_literal: true

require_relative "bench"

# Sets `ours`, the cost of rbpf's summary of these files, beside that of `go tool pprof -top`. That is stopped after
# `limit` seconds, and its figures are then lower bounds. Without `judged`, they have no target.
def compare_with_pprof(ours, files, limit:, judged: true)
  timed_out = 124
  theirs = Bench.measure("timeout", limit, "#{`go env GOTOOLDIR`.chomp}/pprof", "-top", *files, accept: [0, timed_out])
  is_stopped = theirs.seconds >= limit
  puts format("  rbpf %.2f s (CPU %.2f), %.0f MB; pprof %.2f s (CPU %.2f), %.0f MB%s", *ours.to_a.first(3), *theirs.to_a.first(3),
              is_stopped ? ", when it was stopped" : "")
  return unless judged

  Bench.report "times faster than pprof#{", or more" if is_stopped}", theirs.seconds / ours.seconds, at_least: 5
  Bench.report "times less memory than pprof#{", or more" if is_stopped}", theirs.megabytes / ours.megabytes, at_least: 3
end
