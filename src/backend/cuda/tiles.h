/* The tiles of products and attention. Those of a tier all add in the same order, so the choice changes no
 * byte. */
#ifndef FV_CUDA_TILES_H
#define FV_CUDA_TILES_H

#include <stdbool.h>
#include <stddef.h>

#include "backend/cuda/arguments.h"
#include "plan/job.h"

/* ---- wgmma ---- */

typedef struct fv_cuda_tile {
    int groups, blocks, columns;
    int granule; /* of the fused norm; 0 without one */
    bool clamps;
} fv_cuda_tile;

#define FV_COUNT_TILE(...) +1 // NOLINT(bugprone-macro-parentheses)
enum {
    FV_CUDA_UNFUSED_TILE_COUNT = FV_CUDA_HOPPER_TILES(FV_COUNT_TILE),
    FV_CUDA_TILE_COUNT =
        FV_CUDA_UNFUSED_TILE_COUNT FV_CUDA_CLAMPED_TILES(FV_COUNT_TILE) FV_CUDA_NORM_TILES(FV_COUNT_TILE),
    FV_CUDA_MMA_TILE_COUNT = FV_CUDA_MMA_TILES(FV_COUNT_TILE)
};
#undef FV_COUNT_TILE

extern const fv_cuda_tile fv_cuda_tiles[FV_CUDA_TILE_COUNT];

typedef struct fv_cuda_product {
    size_t rows, columns, slabs;
    int granule;
    bool clamps;
} fv_cuda_product;

/* Whether the tile has a kernel for such a product, of any size. */
bool fv_cuda_tile_suits(const fv_cuda_tile *tile, fv_cuda_product product);

/* The granule of a fused norm over rows of this width, or 0 if no kernel takes them. */
int fv_cuda_granule(int width);
int fv_cuda_tile_rows(const fv_cuda_tile *tile);
size_t fv_cuda_count_tiles(const fv_cuda_tile *tile, fv_cuda_product product);
/* The blocks that walk those tiles. */
size_t fv_cuda_count_blocks(const fv_cuda_tile *tile, fv_cuda_product product, int multiprocessors);
/* The index of the tile that should end soonest. */
int fv_cuda_best_tile(fv_cuda_product product, int multiprocessors);
/* For checks: counts through the tiles that suit the product, and round again. */
int fv_cuda_nth_tile(fv_cuda_product product, int n);

/* The warpgroups of attention, up to `most`, that should end soonest. Fewer leave the tensor cores idle, but
 * spread a small picture over more multiprocessors. */
int fv_cuda_best_attention_groups(fv_segments segments, int heads, int most, int multiprocessors);

/* ---- mma.sync ---- */

typedef struct fv_cuda_mma_tile {
    int rows, columns;
} fv_cuda_mma_tile;

extern const fv_cuda_mma_tile fv_cuda_mma_tiles[FV_CUDA_MMA_TILE_COUNT];

/* Of the first `count`. */
int fv_cuda_best_mma_tile(fv_cuda_product product, int count, int multiprocessors);
/* A last wave takes as long as a full one, since its blocks crowd onto the multiprocessors that are free
 * first. Started by themselves, few enough get one each. Returns those tiles of queries, or 0 if that saves
 * no wave. */
size_t fv_cuda_lone_tiles(size_t tiles, size_t heads, int resident, int multiprocessors);
/* `resident` has, for each number of groups, the blocks that a multiprocessor runs at once. */
int fv_cuda_best_mma_groups(fv_segments segments, int heads, int most, const int *resident,
                            int multiprocessors);

#endif
