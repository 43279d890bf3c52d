# frozen_string_literal: true

# Defines, runs and drops code without pause, in steps so alike that addresses are reused. While step N runs, the
# thread is called N, and so is whatever in its code has a number.
require_relative "spin"

seconds, distinct, compaction = ARGV[0].to_f, ARGV[1].to_i, ARGV[2]
GC.auto_compact = true if compaction && GC.respond_to?(:auto_compact=)
count = "i = 0; i += 1 while i < 4000"
Lender = Module.new { module_eval("def lent; #{count}; end", "lender.rb") }
step = 0
while thread_time < seconds
  n = 1000 + (step += 1) % distinct
  Thread.current.name = n.to_s
  eval("class C#{n}; def run; #{count}; end; end", nil, "class.rb").then { Object.const_get("C#{n}").new.run }
  eval("def m#{n}; catch { catch { #{count} } }; end; m#{n}", nil, "method.rb")
  eval("catch { #{count} }", nil, "file#{n}.rb")
  eval(count, nil, "line.rb", n)
  Object.send(:remove_const, "C#{n}")
  Object.const_set("C#{n}", Class.new).tap { |copy| copy.define_method(:lent, Lender.instance_method(:lent)) }.new.lent
  Object.send(:remove_const, "C#{n}")
  Object.send(:remove_method, "m#{n}")
  Thread.current.name = nil
  GC.start(full_mark: step % 4 == 0, immediate_sweep: step % 3 == 0) if step.even?
  GC.compact if compaction && step % 25 == 0 && GC.respond_to?(:compact)
end
