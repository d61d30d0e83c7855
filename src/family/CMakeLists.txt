fovea_module(family any_size.c builder.c clip_tower.c config.c family.c fixed_size.c idefics3.c job_cache.c layers.c
              qwen_layers.c qwen2vl.c qwen3vl.c tiled.c vit.c)
target_link_libraries(fovea_family PUBLIC PkgConfig::JANSSON)
