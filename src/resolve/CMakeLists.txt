rbpf_module(resolve rbpf_profile rbpf_targets)
