# frozen_string_literal: true

require_relative "spin"

CHECKPOINTS = {}

# Notes what Ruby says of the stack, then holds still for samples, under a thread name that tells them apart.
def checkpoint(*expected)
  name = "checkpoint #{CHECKPOINTS.size}"
  CHECKPOINTS[name] = [expected, caller_locations(1).map { |at| [at.label, at.absolute_path || at.path, at.lineno] }]
  yield name if block_given?
  Thread.current.name = name
  spin 0.004
  Thread.current.name = nil
end

# Until rbpf has found the VM, all is "(process start)".
sleep 0.1
at_exit { File.binwrite("checkpoints", Marshal.dump(CHECKPOINTS)) }
