/* The tiles of Hopper's products. All add in the same order, so the choice changes no byte. */
#ifndef FV_CUDA_TILES_H
#define FV_CUDA_TILES_H

#include <stdbool.h>
#include <stddef.h>

#include "backend/cuda/arguments.h"
#include "plan/job.h"

typedef struct fv_cuda_tile {
    int groups, blocks, columns;
} fv_cuda_tile;

#define FV_NAME_TILE(groups, blocks, columns) FV_CUDA_TILE_##groups##_##blocks##_##columns,
enum { FV_CUDA_HOPPER_TILES(FV_NAME_TILE) FV_CUDA_TILE_COUNT };
#undef FV_NAME_TILE

extern const fv_cuda_tile fv_cuda_tiles[FV_CUDA_TILE_COUNT];

size_t fv_cuda_count_tiles(const fv_cuda_tile *tile, size_t rows, size_t columns);
/* The index of the tile that should end soonest. */
int fv_cuda_best_tile(size_t rows, size_t columns, size_t slabs, int multiprocessors);

/* The warpgroups of attention that should end soonest. Fewer leave the tensor cores idle, but spread a small
 * picture over more multiprocessors. */
int fv_cuda_best_attention_groups(fv_segments segments, int heads, int multiprocessors);

#endif
