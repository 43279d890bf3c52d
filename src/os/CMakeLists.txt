rbpf_module(os rbpf_base lib::elf)
