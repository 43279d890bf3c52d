rbpf_module(analysis rbpf_profile lib::re2)
