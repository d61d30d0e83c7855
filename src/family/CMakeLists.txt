fovea_module(family any_size.c builder.c class_token.c clip.c clip_tower.c config.c family.c fixed_size.c
              gemma3.c idefics3.c job_cache.c layers.c llava.c qwen_layers.c qwen2vl.c qwen3vl.c siglip.c tiled.c vit.c)
target_link_libraries(fovea_family PUBLIC PkgConfig::JANSSON)
