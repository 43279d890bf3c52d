# frozen_string_literal: true

# Stops at every so many calls inside RDoc.
require "rdoc"
require_relative "checkpoint"

calls = 0
text = "# Title\n\nSome *text* with `code` and a [link](a.html).\n\n- one\n- two\n\n> A quote\n\n" * 4
TracePoint.new(:call, :b_call) { checkpoint if ((calls += 1) % 211).zero? && CHECKPOINTS.size < 100 }.enable do
  RDoc::Markdown.parse(text).accept(RDoc::Markup::ToHtml.new(RDoc::Options.new))
end
