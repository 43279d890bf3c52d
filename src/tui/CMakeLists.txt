rbpf_module(tui rbpf_formats lib::ncurses)
