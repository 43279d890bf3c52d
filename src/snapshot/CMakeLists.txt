rbpf_module(snapshot rbpf_modes rbpf_formats)
