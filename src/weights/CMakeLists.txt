fovea_module(weights catalog.c checkpoint.c config.c cursor.c files.c gguf.c gguf_keys.c layout.c safetensors.c
             tensor.c widen.c hub.c hub/cache.c hub/no_remote.c)
fovea_isa_sources(fovea_weights avx2 widen_avx2.c)
target_link_libraries(fovea_weights PUBLIC PkgConfig::JANSSON)
