rbpf_module(formats rbpf_analysis lib::zlib)
target_compile_definitions(rbpf_formats PRIVATE ZLIB_CONST)

# A module comes after those that it imports.
set(modules data.js text.js stacks.js tally.js flame_tree.js flame_graph.js panels.js main.js)
list(TRANSFORM modules PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/html/)
rbpf_embed(rbpf_formats html_modules.inc ${modules})
rbpf_embed(rbpf_formats html_page.inc ${CMAKE_CURRENT_SOURCE_DIR}/html/report.html)
rbpf_embed(rbpf_formats html_styles.inc ${CMAKE_CURRENT_SOURCE_DIR}/html/report.css)
rbpf_embed(rbpf_formats flamegraph_script.inc ${CMAKE_CURRENT_SOURCE_DIR}/flamegraph.js)
