#include "backend/cuda/tiles.h"

#include <math.h>

#include "base/arith.h"

/* ---- wgmma ---- */

/* What one multiprocessor of an H100 does in a cycle. */
#define PRODUCTS_A_CYCLE 2048.0
#define SHARED_VALUES_A_CYCLE 64.0
#define EPILOGUE_RESULTS_A_CYCLE 6.0

// clang-format off
#define FV_TILE(...) {__VA_ARGS__, 0, false},
#define FV_CLAMPED_TILE(...) {__VA_ARGS__, 0, true},
#define FV_NORM_TILE(...) {__VA_ARGS__, false},
const fv_cuda_tile fv_cuda_tiles[FV_CUDA_TILE_COUNT] = {
    FV_CUDA_HOPPER_TILES(FV_TILE) FV_CUDA_CLAMPED_TILES(FV_CLAMPED_TILE) FV_CUDA_NORM_TILES(FV_NORM_TILE)};
// clang-format on

bool fv_cuda_tile_suits(const fv_cuda_tile *tile, fv_cuda_product product) {
    return tile->granule == product.granule && tile->clamps == product.clamps;
}

/* The tiles that suit CLIP's few rows of 1024 are no whole granules, and the next best lose more than fusing
 * saves. */
int fv_cuda_granule(int width) {
    if (width % FV_CUDA_SLAB != 0 || width > FV_CUDA_WIDEST_FUSED_NORM || width == 1024)
        return 0;
    return width % 144 == 0 ? 48 : 32;
}

int fv_cuda_tile_rows(const fv_cuda_tile *tile) {
    return FV_CUDA_GROUP_ROWS * tile->blocks * tile->groups;
}

size_t fv_cuda_count_tiles(const fv_cuda_tile *tile, fv_cuda_product product) {
    return fv_ceil_div(product.rows, fv_cuda_tile_rows(tile)) * fv_ceil_div(product.columns, tile->columns);
}

/* With a fused norm the tiles of a row wait for each other, so they must be in the same wave. */
size_t fv_cuda_count_blocks(const fv_cuda_tile *tile, fv_cuda_product product, int multiprocessors) {
    const size_t together = tile->granule ? fv_ceil_div(product.columns, tile->columns) : 1;
    return FV_MIN(fv_cuda_count_tiles(tile, product), multiprocessors / together * together);
}

/* Small tiles are bound by their operands. The estimate counts them as they pass through shared memory: both
 * are written there, and each block of 64 rows reads its own and all the weights. */
static double cycles(const fv_cuda_tile *tile, fv_cuda_product product, int multiprocessors) {
    const size_t blocks = fv_cuda_count_blocks(tile, product, multiprocessors);
    if (!fv_cuda_tile_suits(tile, product) || !blocks)
        return INFINITY;
    const double waves = (double)fv_ceil_div(fv_cuda_count_tiles(tile, product), blocks);
    const double height = fv_cuda_tile_rows(tile), area = height * tile->columns;
    const double moved = 2 * height + tile->columns + area / FV_CUDA_GROUP_ROWS;
    const double summing =
        (double)product.slabs * FV_CUDA_SLAB * FV_MAX(area / PRODUCTS_A_CYCLE, moved / SHARED_VALUES_A_CYCLE);
    return waves * (summing + area / EPILOGUE_RESULTS_A_CYCLE);
}

int fv_cuda_best_tile(fv_cuda_product product, int multiprocessors) {
    int best = 0;
    for (int i = 1; i < FV_CUDA_TILE_COUNT; i++)
        if (cycles(&fv_cuda_tiles[i], product, multiprocessors) <
            cycles(&fv_cuda_tiles[best], product, multiprocessors))
            best = i;
    return best;
}

int fv_cuda_nth_tile(fv_cuda_product product, int n) {
    int tile = 0;
    while (!fv_cuda_tile_suits(&fv_cuda_tiles[tile], product) || n-- > 0)
        tile = (tile + 1) % FV_CUDA_TILE_COUNT;
    return tile;
}

static size_t attention_tiles(fv_segments segments, int heads, int groups) {
    size_t tiles = 0;
    for (const fv_segment *segment = segments.begin; segment != segments.end; segment++)
        tiles += fv_ceil_div(segment->rows, (size_t)groups * FV_CUDA_GROUP_ROWS);
    return tiles * heads;
}

/* The last of equals. */
static int soonest(const size_t *times, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        best = times[i] <= times[best] ? i : best;
    return best;
}

int fv_cuda_best_attention_groups(fv_segments segments, int heads, int most, int multiprocessors) {
    static const size_t cycles_a_step[FV_CUDA_ATTENTION_GROUPS] = {1400, 1900, 2400};
    size_t times[FV_CUDA_ATTENTION_GROUPS];
    for (int i = 0; i < FV_CUDA_ATTENTION_GROUPS; i++)
        times[i] = fv_ceil_div(attention_tiles(segments, heads, i + 1), multiprocessors) * cycles_a_step[i];
    return soonest(times, FV_MIN(most, FV_CUDA_ATTENTION_GROUPS)) + 1;
}

/* ---- mma.sync ---- */

/* What loading a tile's keys costs, in queries. */
#define KEYS_COST 24

#define FV_MMA_TILE(rows, columns, across) {rows, columns},
const fv_cuda_mma_tile fv_cuda_mma_tiles[FV_CUDA_MMA_TILE_COUNT] = {FV_CUDA_MMA_TILES(FV_MMA_TILE)};

/* On an H200 the largest tile wins even where it leaves a third of the card idle: a step along the depth
 * takes about as long in a smaller one. */
int fv_cuda_best_mma_tile(fv_cuda_product product, int count, int multiprocessors) {
    const fv_cuda_mma_tile largest = fv_cuda_mma_tiles[0];
    const size_t tiles =
        fv_ceil_div(product.rows, largest.rows) * fv_ceil_div(product.columns, largest.columns);
    return 2 * tiles > (size_t)multiprocessors ? 0 : count - 1;
}

size_t fv_cuda_lone_tiles(size_t tiles, size_t heads, int resident, int multiprocessors) {
    const size_t wave = (size_t)resident * multiprocessors, lone = FV_MIN(multiprocessors / heads, tiles);
    return fv_ceil_div((tiles - lone) * heads, wave) < fv_ceil_div(tiles * heads, wave) ? lone : 0;
}

int fv_cuda_best_mma_groups(fv_segments segments, int heads, int most, const int *resident,
                            int multiprocessors) {
    size_t times[FV_CUDA_ATTENTION_GROUPS];
    for (int i = 0; i < most; i++) {
        const size_t tiles = attention_tiles(segments, 1, i + 1);
        const size_t lone = fv_cuda_lone_tiles(tiles, heads, resident[i], multiprocessors);
        const size_t waves = fv_ceil_div((tiles - lone) * heads, (size_t)resident[i] * multiprocessors);
        times[i] = (waves * resident[i] + (lone > 0)) * ((i + 1) * FV_CUDA_GROUP_ROWS + KEYS_COST);
    }
    return soonest(times, FV_MIN(most, FV_CUDA_ATTENTION_GROUPS)) + 1;
}
