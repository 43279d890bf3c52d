rbpf_module(targets rbpf_probe rbpf_ruby lib::re2)
