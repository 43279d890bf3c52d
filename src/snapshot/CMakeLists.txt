rbpf_module(snapshot rbpf_resolve rbpf_formats)
