/* How each family's rows sit in a prompt. */
#ifndef FV_MTMD_FAMILIES_H
#define FV_MTMD_FAMILIES_H

#include <stdbool.h>

typedef struct fv_prompt_style {
    const char *family;
    const char *before, *after; /* the text around a picture, or around the overview of a tiled one */
    bool on_grid;               /* positions follow rows and columns, if the text model has M-RoPE */
    bool non_causal;            /* a picture's rows all see each other */
    /* For a tiled picture: the text before each tile, with its row and column from 1, and after each row and
     * after the last row. */
    const char *before_tile, *after_tile_row, *after_tiles;
} fv_prompt_style;

/* NULL if no language model reads this family's rows. */
const fv_prompt_style *fv_prompt_style_of(const char *family);

#endif
