// Products and attention in ordinary float32 arithmetic, for any shape and either operand type.
#pragma once

#include "epilogues.cuh"

// A thread has 4 rows, 16 apart, and 4 columns.
template <class Value, class Epilogue> DEVICE void multiply_plain(const fv_cuda_linear &a) {
    constexpr uint32_t TILE = FV_CUDA_PLAIN_TILE, QUADS = SLAB / 4;
    __shared__ float4 inputs[TILE][QUADS + 1], weights[TILE][QUADS + 1];
    await_previous_step();
    const uint32_t first_row = blockIdx.x / a.column_tiles * TILE,
                   first_column = blockIdx.x % a.column_tiles * TILE;
    const uint32_t down = threadIdx.x / 16, across = threadIdx.x % 16;
    float sums[4][4] = {};
    for (uint32_t slab = 0; slab < a.slabs; slab++) {
        for (uint32_t at = threadIdx.x; at < TILE * QUADS; at += FV_CUDA_THREADS) {
            const uint32_t row = at / QUADS, quad = at % QUADS, depth = slab * SLAB + 4 * quad;
            inputs[row][quad] = load_four(pointer<const Value>(a.on.input) +
                                          operand_index(first_row + row, depth, a.input_rows));
            weights[row % 4 * 16 + row / 4][quad] =
                load_four(pointer<const Value>(a.weights) +
                          operand_index(first_column + FV_CUDA_SHUFFLED(row), depth, a.weight_rows));
        }
        __syncthreads();
        _Pragma("unroll 4") for (uint32_t quad = 0; quad < QUADS; quad++) {
            UNROLL for (int i = 0; i < 16; i++) sums[i / 4][i % 4] =
                dot(inputs[down + i / 4 * 16][quad], weights[across + i % 4 * 16][quad], sums[i / 4][i % 4]);
        }
        __syncthreads();
    }
    const uint32_t column = first_column + 4 * across;
    UNROLL for (int i = 0; i < 4; i++) {
        const Rows<1, 0> row = {first_row + down + 16 * i};
        const float4 y = Affine(pointer<const float>(a.on.constants),
                                column)({sums[i][0], sums[i][1], sums[i][2], sums[i][3]});
        float4 fetched;
        Epilogue::fetch(a, row, column, &fetched);
        Epilogue::finish(a, row, column, &y, &fetched);
    }
}

// The queries of one block, and the keys of their segment.
struct alignas(16) QueryTile {
    int first_query, first_key, end;
};

DEVICE QueryTile query_tile(const fv_cuda_attention &a, uint32_t index) {
    return pointer<const QueryTile>(a.tiles)[index];
}

// The last segment also fills up the last core.
DEVICE int written_end(const fv_cuda_attention &a, int end) {
    return end == int(a.on.rows) ? a.on.padded_rows : end;
}

// Attention writes only its heads' columns; the last head also clears those that pad the operand.
template <class Value> DEVICE void clear_padding(const fv_cuda_attention &a, uint32_t head, uint32_t row) {
    const uint32_t end = head + 1 == a.heads ? a.on.columns : 0;
    for (uint32_t column = a.heads * a.head_chunks * CORE + threadIdx.x % 4 * 2; column < end; column += CORE)
        store(pointer<Value>(a.on.output) + operand_index(row, column, a.on.padded_rows), float2{});
}

// LANES threads share a query, each with up to QUADS runs of 4 columns.
template <class Value, int LANES, int QUADS> DEVICE void attend_plain(const fv_cuda_attention &a) {
    await_previous_step();
    const QueryTile tile = query_tile(a, blockIdx.x);
    const int start = tile.first_key, end = tile.end, query = tile.first_query + threadIdx.x / LANES;
    const uint32_t head = blockIdx.y, head_size = a.head_chunks * CORE;
    const auto column_of = [](int i) { return 4 * (LANES * i + threadIdx.x % LANES); };
    const auto row_of = [&](uint32_t part, int row) {
        return pointer<const Value>(a.on.input) +
               head_index(part * a.heads + head, row, column_of(0), a.head_chunks, a.on.padded_rows);
    };
    const auto read = [&](const Value *row, int i) {
        return column_of(i) < head_size ? load_four(row + LANES / 2 * CORE_VALUES * i) : float4{};
    };
    const Value *own = row_of(0, min(query, end - 1));
    float4 q[QUADS], out[QUADS];
    UNROLL for (int i = 0; i < QUADS; i++) {
        q[i] = read(own, i);
        out[i] = {};
    }
    float maximum = -INFINITY, total = 0;
    ROLLED for (int key = start; key < end; key++) {
        const Value *keys = row_of(1, key), *values = row_of(2, key);
        float score = 0;
        UNROLL for (int i = 0; i < QUADS; i++) score = dot(q[i], read(keys, i), score);
        UNROLL for (int other = 1; other < LANES; other *= 2) score +=
            __shfl_xor_sync(ALL_LANES, score, other);
        if (score > maximum) {
            const float rescale = exp2f(maximum - score);
            maximum = score;
            total *= rescale;
            UNROLL for (int i = 0; i < QUADS; i++)
                out[i] = {out[i].x * rescale, out[i].y * rescale, out[i].z * rescale, out[i].w * rescale};
        }
        const float p = exp2f(score - maximum);
        total += p;
        UNROLL for (int i = 0; i < QUADS; i++) {
            const float4 v = read(values, i), o = out[i];
            out[i] = {fmaf(p, v.x, o.x), fmaf(p, v.y, o.y), fmaf(p, v.z, o.z), fmaf(p, v.w, o.w)};
        }
    }
    if (query >= written_end(a, end))
        return;
    UNROLL for (int i = 0; i < QUADS; i++) {
        const float4 o = {out[i].x / total, out[i].y / total, out[i].z / total, out[i].w / total};
        store_if(column_of(i) < head_size,
                 pointer<Value>(a.on.output) +
                     operand_index(query, head * head_size + column_of(i), a.on.padded_rows),
                 clamp(o, a.clamp));
    }
    if (threadIdx.x % LANES < 4)
        clear_padding<Value>(a, head, query);
}
