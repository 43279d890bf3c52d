# frozen_string_literal: true

# Every kind of frame. Each checkpoint lists the names that the innermost frames should have, innermost first.
require_relative "checkpoint"

def top_level
  checkpoint "Object#top_level", "<main>"
end

module Mixin
  def mixed_in
    checkpoint "Mixin#mixed_in"
  end

  def self.on_module
    checkpoint "Mixin.on_module"
  end

  module_function

  def function
    checkpoint "Mixin.function"
  end
end

module Wrapper
  def wrapped
    super
  end
end

module Extension
  def extended_with
    checkpoint "Extension#extended_with"
  end
end

class Foo
  include Mixin
  prepend Wrapper
  extend Extension
  checkpoint "<class:Foo>", "<main>"
  [1].each_index { checkpoint "block in <class:Foo>", "Array#each_index", "<class:Foo>" }

  class << self
    checkpoint "singleton class", "<class:Foo>"

    def on_class
      checkpoint "Foo.on_class"
    end
  end

  def initialize(stop = false)
    checkpoint "Foo#initialize" if stop
  end

  def wrapped
    checkpoint "Foo#wrapped", "Wrapper#wrapped"
  end

  def <=>(_other)
    checkpoint "Foo#<=>", "Array#sort"
    0
  end

  def blocks
    catch do
      { a: 1 }.each_pair do
        "x".each_char { checkpoint "block (3 levels) in Foo#blocks", "String#each_char", "block (2 levels) in Foo#blocks", "Hash#each_pair", "block in Foo#blocks", "Kernel#catch", "Foo#blocks" }
      end
    end
  end

  def closure
    -> { checkpoint "block in Foo#closure", "<main>" }
  end

  # Enumerable runs a C block in between, which is not shown.
  def through_c_block
    (1..1).each_with_index { checkpoint "block in Foo#through_c_block", "Range#each", "Enumerable#each_with_index" }
  end

  def after_match
    "abc" =~ /b/
    catch { checkpoint "block in Foo#after_match", "Kernel#catch", "Foo#after_match" }
  end

  define_method(:defined) { checkpoint "block in <class:Foo>", "<main>" }

  def self.define_later
    define_method(:defined_later) { checkpoint "block in Foo#define_later" }
  end

  def original
    checkpoint "Foo#original"
  end
  alias aliased original

  def evaluated
    eval("\ncheckpoint 'Foo#evaluated', 'Kernel#eval', 'Foo#evaluated'", binding, "/virtual/evaluated.rb", 10)
    eval("catch { checkpoint 'block in Foo#evaluated', 'Kernel#catch', 'Foo#evaluated' }", binding, __FILE__, __LINE__)
    instance_exec { checkpoint "block in Foo#evaluated", "BasicObject#instance_exec" }
  end

  class_eval "def from_string; checkpoint 'Foo#from_string'; end", __FILE__, __LINE__

  def rescued
    raise "first"
  rescue RuntimeError
    checkpoint "Foo#rescued", "<main>"
    begin
      catch do
        raise "second"
      ensure
        checkpoint "block in Foo#rescued", "Kernel#catch", "Foo#rescued", "<main>"
      end
    rescue RuntimeError
      checkpoint "Foo#rescued", "<main>"
    end
  end

  def method_missing(*)
    checkpoint "Foo#method_missing"
  end

  module Inner
    checkpoint "<module:Inner>", "<class:Foo>"

    class Größe
      def messen
        checkpoint "Foo::Inner::Größe#messen"
      end
    end
  end
end

class Child < Foo
  def original
    super
  end
end

module Refiner
  refine String do
    def refined
      checkpoint "refined", "<main>"
    end
  end
end
using Refiner

Named = Struct.new(:value) do
  def named_later
    checkpoint "Named#named_later"
  end
end

anonymous = Class.new do
  def nameless
    checkpoint "nameless"
  end

  def self.nameless_singleton
    checkpoint "nameless_singleton"
  end
end

class anonymous::Nested
  def under_nameless
    checkpoint "under_nameless"
  end
end

single = Object.new
def single.alone
  checkpoint "alone"
end

Foo.define_later
foo = Foo.new(true)
# More than once, so that a JIT gets to compile them.
round = 0
while (round += 1) <= 3
  top_level
  Mixin.on_module
  Mixin.function
  Foo.on_class
  Child.on_class
  Foo.extended_with
  foo.mixed_in
  foo.wrapped
  [foo, Foo.new].sort
  foo.blocks
  foo.closure.call
  foo.through_c_block
  foo.after_match
  foo.defined
  foo.defined_later
  foo.aliased
  Child.new.original
  foo.evaluated
  foo.from_string
  foo.rescued
  foo.unheard_of
  Foo::Inner::Größe.new.messen
  "".refined
  Named.new.named_later
  anonymous.new.nameless
  anonymous.nameless_singleton
  anonymous::Nested.new.under_nameless
  single.alone
end
require_relative "required"
