rbpf_module(profile rbpf_base)
