fovea_module(base cores.c error.c file.c isa.c json.c kernel_files.c memory.c pool.c)
target_link_libraries(fovea_base PUBLIC PkgConfig::JANSSON Threads::Threads m)
