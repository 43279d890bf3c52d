# frozen_string_literal: true

checkpoint "<top (required)>", "Kernel#require_relative", "<main>"
