rbpf_module(base lib::absl lib::fmt lib::re2)
