rbpf_module(os rbpf_base)
