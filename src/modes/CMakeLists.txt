rbpf_module(modes rbpf_resolve)
