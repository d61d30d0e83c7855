// Products and attention by mma.sync, for compute capability 7.5 and up. On an H200, larger tiles, more
// stages, fetching ahead into L2 and persistent blocks all gave no clear gain.
#pragma once

#include "softmax.cuh"

constexpr uint32_t MMA_THREADS = COPIES_IN_BACKGROUND ? FV_CUDA_AMPERE_THREADS : FV_CUDA_TURING_THREADS;

// 16 x 8 x 8
DEVICE void mma(float *sums, uint32_t upper, uint32_t lower, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper), "r"(lower), "r"(b));
}

// 16 x 8 x 16
DEVICE void mma(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    mma(sums, a[0], a[1], b0);
    mma(sums, a[2], a[3], b1);
#endif
}

// Likewise with float16 sums, which GeForce cards take at twice the rate.
DEVICE uint2 mma(uint2 sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
        : "+r"(sums.x), "+r"(sums.y)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    return sums;
}

// Four cores: the one at `first`, then those `near`, `far` and both further on. A uint4 is a core's row.
template <bool TRANSPOSED = false>
DEVICE void load_cores(uint32_t (&to)[4], const uint4 *first, uint32_t near, uint32_t far) {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t at = shared_address(first + (lane / 8 % 2 * near + lane / 16 * far) * CORE + lane % 8);
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(at)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(at)
                     : "memory");
}

// Into L2, which shortens the epilogue's waits.
template <int ROWS, int COLUMNS>
DEVICE void prefetch_residual(const fv_cuda_linear &a, uint32_t first_row, uint32_t first_column) {
    constexpr uint32_t LINE_COLUMNS = 128 / sizeof(float),
                       LINES = (COLUMNS + LINE_COLUMNS - 1) / LINE_COLUMNS;
    for (uint32_t line = threadIdx.x; line < ROWS * LINES; line += MMA_THREADS) {
        const uint32_t row = first_row + line / LINES, column = first_column + line % LINES * LINE_COLUMNS;
        if (row < a.on.rows && column < a.on.columns)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer<float>(a.on.output) +
                                                          size_t(row) * a.width + column));
    }
}

// ACROSS warps lie across the tile, and the rest down it. A stage is half a slab, so that two blocks fit a
// consumer card's shared memory. Fragments are loaded one step ahead of their products, also across the
// stages' barrier.
//
// With SHORT_RUNS a stage's products are summed in float16, and then added to the float32 sums. The weights'
// scales keep such a run from overflowing.
template <class Epilogue, int ROWS, int TILE_COLUMNS, int ACROSS, bool SHORT_RUNS>
DEVICE void multiply_mma(const fv_cuda_linear &a) {
    constexpr uint32_t STAGES = COPIES_IN_BACKGROUND ? 3 : 2, CHUNKS = FV_CUDA_RUN_DEPTH / CORE;
    constexpr int BLOCKS = ROWS / 16 / (MMA_THREADS / 32 / ACROSS), COLUMNS = TILE_COLUMNS / ACROSS;
    constexpr int ROWS_A_COPY = MMA_THREADS / CHUNKS;
    __shared__ uint4 inputs[STAGES][ROWS * CHUNKS], weights[STAGES][TILE_COLUMNS * CHUNKS];
    await_previous_step();
    const uint32_t steps = 2 * a.slabs, warp = threadIdx.x / 32;
    const uint32_t first_row = blockIdx.x / a.column_tiles * ROWS,
                   first_column = blockIdx.x % a.column_tiles * TILE_COLUMNS;
    const uint32_t down = warp / ACROSS * 16 * BLOCKS, across = warp % ACROSS * COLUMNS;

    const uint32_t own = warp * CORE * SLAB + threadIdx.x % 32 * CORE;
    const half *x = pointer<const half>(a.on.input) + first_row * SLAB + own;
    const half *w = pointer<const half>(a.weights) + first_column * SLAB + own;
    // The addresses are made a step ahead, so that the copies start first thing.
    const auto fetch = [&](uint32_t step, uint32_t stage) {
        UNROLL for (int row = 0; step < steps && (row < ROWS || row < TILE_COLUMNS); row += ROWS_A_COPY) {
            if (row < ROWS)
                copy_async(&inputs[stage][threadIdx.x + row * CHUNKS], x + row * SLAB);
            if (row + ROWS_A_COPY <= TILE_COLUMNS || row + warp * CORE < TILE_COLUMNS)
                copy_async(&weights[stage][threadIdx.x + row * CHUNKS], w + row * SLAB);
        }
        commit_copies();
        constexpr uint32_t HALF_SLAB = CHUNKS * CORE_VALUES;
        x += step % 2 ? a.input_rows * SLAB - HALF_SLAB : HALF_SLAB;
        w += step % 2 ? a.weight_rows * SLAB - HALF_SLAB : HALF_SLAB;
    };

    struct Fragments {
        uint32_t x[BLOCKS][4], w[COLUMNS / 16][4];
    };
    const auto load = [&](Fragments &to, uint32_t stage, uint32_t chunk) {
        UNROLL for (int i = 0; i < BLOCKS; i++)
            load_cores(to.x[i], &inputs[stage][(down + 16 * i) * CHUNKS + chunk * CORE], CHUNKS, 1);
        UNROLL for (int j = 0; j < COLUMNS / 16; j++)
            load_cores(to.w[j], &weights[stage][(across + 16 * j) * CHUNKS + chunk * CORE], 1, CHUNKS);
    };
    float sums[BLOCKS][COLUMNS / 2] = {};
    const auto multiply = [&](const Fragments &from) {
        UNROLL for (int j = 0; j < COLUMNS / 8; j++) {
            UNROLL for (int i = 0; i < BLOCKS; i++)
                mma(&sums[i][4 * j], from.x[i], from.w[j / 2][j % 2 * 2], from.w[j / 2][j % 2 * 2 + 1]);
        }
    };
    const auto multiply_run = [&](const Fragments &first, const Fragments &second) {
        UNROLL for (int j = 0; j < COLUMNS / 8; j++) {
            UNROLL for (int i = 0; i < BLOCKS; i++) {
                uint2 run =
                    mma(uint2{}, first.x[i], first.w[j / 2][j % 2 * 2], first.w[j / 2][j % 2 * 2 + 1]);
                run = mma(run, second.x[i], second.w[j / 2][j % 2 * 2], second.w[j / 2][j % 2 * 2 + 1]);
                const float4 wide = widen(run);
                float *to = &sums[i][4 * j];
                to[0] += wide.x, to[1] += wide.y, to[2] += wide.z, to[3] += wide.w;
            }
        }
    };

    UNROLL for (uint32_t step = 0; step + 1 < STAGES; step++) fetch(step, step);
    if (a.accumulate)
        prefetch_residual<ROWS, TILE_COLUMNS>(a, first_row, first_column);
    await_copies<STAGES - 2>();
    __syncthreads();
    Fragments even, odd;
    load(even, 0, 0);
    ROLLED for (uint32_t step = 0, stage = 0; step < steps; step++) {
        if (COPIES_IN_BACKGROUND)
            load(odd, stage, 2);
        fetch(step + STAGES - 1, (stage ? stage : STAGES) - 1);
        if constexpr (SHORT_RUNS)
            multiply_run(even, odd);
        else
            multiply(even);
        if (!COPIES_IN_BACKGROUND)
            load(odd, stage, 2);
        await_copies<STAGES - 2>();
        __syncthreads();
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        load(even, stage, 0);
        if (!SHORT_RUNS)
            multiply(odd);
    }
    const float *affine = pointer<const float>(a.on.constants) + 2 * (first_column + across);
    TileEpilogue<Epilogue, BLOCKS, 16, COLUMNS, COPIES_IN_BACKGROUND ? 2 : 1>(a, first_row + down,
                                                                              first_column + across)
        .finish(sums, affine);
}

// FlashAttention-2. A warp has one or two tiles of 16 queries, which share its reads of the keys and values.
// An odd last chunk of the head takes a product of depth 8, so nothing is padded.
template <int CHUNKS, int QUERIES, int THREADS> DEVICE void attend_mma(const fv_cuda_attention &a) {
    constexpr int KEYS = CHUNKS > 12 ? 32 : 64; // what 48 KiB of shared memory hold
    constexpr int PIECES = KEYS * CHUNKS, TILES = QUERIES / 16 / (THREADS / 32);
    __shared__ uint4 staged[2][2][PIECES]; // stage, then keys or values
    await_previous_step();
    const QueryTile tile = query_tile(a, blockIdx.x);
    const int start = tile.first_key, end = tile.end,
              first_query = tile.first_query + threadIdx.x / 32 * 16 * TILES;
    const uint32_t head = blockIdx.y;
    const auto fetch = [&](int first_key, int stage) {
        const int present = (end - first_key + CORE - 1) / CORE * CORE * CHUNKS;
        UNROLL for (int part = 0; part < 2; part++) {
            const half *from =
                pointer<const half>(a.on.input) +
                head_index((1 + part) * a.heads + head, first_key, 0, CHUNKS, a.on.padded_rows);
            UNROLL for (int first = 0; first < PIECES; first += THREADS) {
                const int at = first + threadIdx.x;
                if (first + THREADS <= PIECES || at < PIECES)
                    copy_async_or_clear(&staged[stage][part][at], from + at * CORE, at < present);
            }
        }
        commit_copies();
    };
    fetch(start & -CORE, 0);
    uint32_t q[TILES][2 * CHUNKS];
    UNROLL for (int t = 0; t < TILES; t++) load_queries<CHUNKS>(q[t], a, head, first_query + 16 * t, end);

    Softmax<true, KEYS, CHUNKS> softmax[TILES];
    for (int first_key = start & -CORE, stage = 0; first_key < end; first_key += KEYS, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        if (first_key + KEYS < end)
            fetch(first_key + KEYS, stage ^ 1);
        if (first_query >= end)
            continue;
        const uint4 *keys = staged[stage][0], *values = staged[stage][1];
        float scores[TILES][KEYS / 2]; // the products take the reference off
        UNROLL for (int t = 0; t < TILES; t++) {
            UNROLL for (int i = 0; i < KEYS / 2; i++) scores[t][i] = -softmax[t].reference[i / 2 % 2];
        }
        uint32_t b[4], weights[TILES][KEYS / 4];
        // With no branch in between, one half's exponentials run beside the next half's products.
        UNROLL for (int key = 0; key < KEYS; key += 32) {
            UNROLL for (int step = 0; step < CHUNKS / 2 * 2; step++) {
                const int chunk = step / 2 * 2, first = key + step % 2 * 16;
                load_cores(b, keys + first * CHUNKS + chunk * CORE, 1, CHUNKS);
                UNROLL for (int t = 0; t < TILES; t++) {
                    mma(scores[t] + first / 2, q[t] + 2 * chunk, b[0], b[1]);
                    mma(scores[t] + first / 2 + 4, q[t] + 2 * chunk, b[2], b[3]);
                }
            }
            if (CHUNKS % 2)
                load_cores(b, keys + key * CHUNKS + (CHUNKS - 1) * CORE, CHUNKS, 2 * CHUNKS);
            UNROLL for (int i = 0; CHUNKS % 2 && i < 4 * TILES; i++)
                mma(scores[i / 4] + key / 2 + i % 4 * 4, q[i / 4][2 * CHUNKS - 2], q[i / 4][2 * CHUNKS - 1],
                    b[i % 4]);
            UNROLL for (int t = 0; t < TILES; t++) softmax[t].exponentiate(scores[t], weights[t], key, 32);
        }
        // One branch covers all that is rare.
        float highest = 0;
        UNROLL for (int t = 0; t < TILES; t++) highest = fmaxf(highest, softmax[t].largest_sum());
        const bool is_first = first_key <= start;
        if (__builtin_expect(
                is_first || first_key + KEYS > end || __any_sync(ALL_LANES, highest > LARGEST_SUM), 0)) {
            UNROLL for (int t = 0; t < TILES; t++) {
                if (softmax[t].mask(scores[t], start - first_key, end - first_key))
                    softmax[t].exponentiate(scores[t], weights[t]);
                softmax[t].accept(scores[t], weights[t], is_first);
            }
        } else {
            UNROLL for (int t = 0; t < TILES; t++) softmax[t].add_sums();
        }
        UNROLL for (int key = 0; key < KEYS; key += 32) {
            UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
                load_cores<true>(b, values + key * CHUNKS + chunk * CORE, CHUNKS, 2 * CHUNKS);
                UNROLL for (int i = 0; i < 2 * TILES; i++)
                    mma(softmax[i % TILES].out + 4 * chunk, weights[i % TILES] + key / 4 + i / TILES * 4,
                        b[i / TILES * 2], b[i / TILES * 2 + 1]);
            }
        }
    }
    UNROLL for (int t = 0; t < TILES; t++) softmax[t].write(a, head, first_query + 16 * t, end);
}
