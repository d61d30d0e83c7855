#include "families.h"

#include <string.h>

/* The text is what transformers' processors write. */
static const fv_prompt_style styles[] = {
    {"qwen3vl_merger", "<|vision_start|>", "<|vision_end|>", .on_grid = true},
    {"qwen2vl_merger", "<|vision_start|>", "<|vision_end|>", .on_grid = true},
    {"qwen2.5vl_merger", "<|vision_start|>", "<|vision_end|>", .on_grid = true},
    {"gemma3", "\n\n<start_of_image>", "<end_of_image>\n\n", .non_causal = true},
    {"idefics3", "<fake_token_around_image><global-img>", "<fake_token_around_image>",
     .before_tile = "<fake_token_around_image><row_%d_col_%d>", .after_tile_row = "\n", .after_tiles = "\n"},
    {"mlp", "", "", .on_grid = false},
};

const fv_prompt_style *fv_prompt_style_of(const char *family) {
    for (size_t i = 0; i < sizeof styles / sizeof *styles; i++)
        if (strcmp(styles[i].family, family) == 0)
            return &styles[i];
    return NULL;
}
