# frozen_string_literal: true

# Short calls at the same depths from different callers, with frames of different sizes: what a half-written frame
# would mix up. A method calls only those of its own family.
require_relative "spin"

def a_small(x); x.abs + 1; end
def a_large(x); p = q = r = s = t = x + 1; p + q + r + s + t; end
def a_yield(x); yield x; end
def a_top(x); a_small(x) + a_large(x) + a_yield(x) { |y| a_small(y) } + x.bit_length; end

def b_small(x); y = x.pred; y + 1; end
def b_large(x); p = q = r = s = t = u = v = x + 1; p + q + r + s + t + u + v; end
def b_yield(x); z = x; yield z; end
def b_top(x); b_large(x) + b_yield(x) { |y| w = y; b_large(w) } + x.ord + b_small(x); end

def round
  i = 0
  a_top(i) + b_top(i) while (i += 1) < 10_000
end

finish = thread_time + ARGV[0].to_f
round while thread_time < finish
