fovea_module(family any_size.c builder.c config.c family.c fixed_size.c job_cache.c layers.c qwen3vl.c vit.c)
target_link_libraries(fovea_family PUBLIC PkgConfig::JANSSON)
