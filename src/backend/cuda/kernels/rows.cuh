// Steps that work row by row. A block takes the 8 rows of a core, and a thread 4 columns at a time, so that a
// warp writes whole cores.
#pragma once

#include "epilogues.cuh"

constexpr float PIXEL_CENTRE = 128, LOG2_E = 1.44269504f;
constexpr uint32_t WARP_COLUMNS = 16;

struct RowPlace {
    uint32_t row = blockIdx.x * CORE + threadIdx.x % 32 / 4;
    uint32_t first_column = threadIdx.x / 32 * WARP_COLUMNS + threadIdx.x % 4 * 4;
    uint32_t stride = blockDim.x / 32 * WARP_COLUMNS;
};

// Four columns of a dense row, which may end among them or start anywhere.
DEVICE float4 load_dense(const float *row, uint32_t column, uint32_t width) {
    const auto value = [&](uint32_t at) { return at < width ? row[at] : 0; };
    return {value(column), value(column + 1), value(column + 2), value(column + 3)};
}

DEVICE void store_dense(float *row, uint32_t column, uint32_t width, float4 x) {
    const float values[] = {x.x, x.y, x.z, x.w};
    if (width % 4 == 0 && column < width)
        return store(row + column, x);
    UNROLL for (uint32_t i = 0; i < 4; i++) {
        if (column + i < width)
            row[column + i] = values[i];
    }
}

template <class Value> DEVICE void cut_patches(const fv_cuda_patches &a) {
    await_previous_step();
    const RowPlace own;
    const int2 corner = pointer<const int2>(a.corners)[min(own.row, a.on.rows - 1)];
    const auto value = [&](uint32_t column) {
        const uint32_t channel = column / (a.size * a.size), y = column / a.size % a.size,
                       x = column % a.size;
        if (corner.x < 0 || channel >= 3)
            return 0.0f;
        const size_t at = 3 * (size_t(corner.y + y) * a.canvas_width + corner.x + x) + channel;
        const float first = a.on.input[at];
        return a.second_frame ? a.second_frame[at] - first : first - PIXEL_CENTRE;
    };
    for (uint32_t c = own.first_column; c < a.on.columns; c += own.stride) {
        const float4 x = {value(c), value(c + 1), value(c + 2), value(c + 3)};
        if (!a.to_floats)
            store(pointer<Value>(a.on.output) + operand_index(own.row, c, a.on.padded_rows), x);
        else if (own.row < a.on.rows)
            store_dense(pointer<float>(a.on.output) + size_t(own.row) * a.on.columns, c, a.on.columns, x);
    }
}

DEVICE void gather_rows(const fv_cuda_gather &a) {
    await_previous_step();
    const RowPlace own;
    const uint32_t table_width = (a.on.columns + CORE - 1) / CORE * CORE;
    for (uint32_t column = own.first_column; own.row < a.on.rows && column < a.on.columns;
         column += own.stride) {
        float4 sum = {};
        for (uint32_t i = 0; i < a.tap_count; i++) {
            const int2 tap = pointer<const int2>(a.taps)[own.row * a.tap_count + i];
            const float weight = __int_as_float(tap.y);
            const float4 x =
                load_if(weight != 0, pointer<const float>(a.on.constants) + tap.x * table_width + column, {});
            sum = {fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y), fmaf(weight, x.z, sum.z),
                   fmaf(weight, x.w, sum.w)};
        }
        store_dense(pointer<float>(a.on.output) + size_t(own.row) * a.on.columns, column, a.on.columns, sum);
    }
}

// A block makes one row.
DEVICE void pool_rows(const fv_cuda_pool &a) {
    await_previous_step();
    const float *input = pointer<const float>(a.on.input) + size_t(blockIdx.x) * a.count * a.on.columns;
    for (uint32_t column = threadIdx.x; column < a.on.columns; column += blockDim.x) {
        float sum = 0;
        for (uint32_t i = 0; i < a.count; i++)
            sum += input[i * a.on.columns + column];
        pointer<float>(a.on.output)[size_t(blockIdx.x) * a.on.columns + column] = sum / a.count;
    }
}

// Likewise.
DEVICE void map_rows(const fv_cuda_map &a) {
    await_previous_step();
    const int2 source = pointer<const int2>(a.map)[blockIdx.x];
    const float *from = source.y ? pointer<const float>(a.on.input) + size_t(source.x) * a.on.columns
                                 : pointer<const float>(a.on.constants);
    for (uint32_t column = threadIdx.x; column < a.on.columns; column += blockDim.x)
        pointer<float>(a.on.output)[size_t(blockIdx.x) * a.on.columns + column] = from[column];
}

// A block makes one head of one row. Each warp keeps an online softmax over its share of the keys.
DEVICE void probe_rows(const fv_cuda_map &a) {
    constexpr int WARPS = FV_CUDA_ROW_THREADS / 32, EACH = FV_CUDA_LARGEST_HEAD / 32;
    __shared__ float maxima[WARPS], totals[WARPS], mixed[WARPS][FV_CUDA_LARGEST_HEAD];
    await_previous_step();
    const int2 source = pointer<const int2>(a.map)[blockIdx.x];
    const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = blockIdx.y * a.head_size;
    const auto read = [&](const float *head, int i) {
        return lane + 32 * i < a.head_size ? head[lane + 32 * i] : 0;
    };
    float query[EACH], out[EACH] = {}, maximum = -INFINITY, total = 0;
    UNROLL for (int i = 0; i < EACH; i++) query[i] = read(pointer<const float>(a.on.constants) + first, i);
    ROLLED for (int row = warp; row < source.y; row += WARPS) {
        const float *key =
            pointer<const float>(a.on.input) + size_t(source.x + row) * 2 * a.on.columns + first;
        float score = 0, value[EACH];
        UNROLL for (int i = 0; i < EACH; i++) {
            score = fmaf(query[i], read(key, i), score);
            value[i] = read(key + a.on.columns, i);
        }
        UNROLL for (int other = 1; other < 32; other *= 2) score += __shfl_xor_sync(ALL_LANES, score, other);
        const float next = fmaxf(maximum, score), rescale = exp2f((maximum - next) * LOG2_E),
                    weight = exp2f((score - next) * LOG2_E);
        maximum = next;
        total = fmaf(total, rescale, weight);
        UNROLL for (int i = 0; i < EACH; i++) out[i] = fmaf(out[i], rescale, weight * value[i]);
    }
    maxima[warp] = maximum;
    totals[warp] = total;
    UNROLL for (int i = 0; i < EACH; i++) mixed[warp][lane + 32 * i] = out[i];
    __syncthreads();
    if (threadIdx.x >= a.head_size)
        return;
    float sum = total = 0;
    ROLLED for (int other = 0; other < WARPS; other++) maximum = fmaxf(maximum, maxima[other]);
    ROLLED for (int other = 0; other < WARPS; other++) {
        const float weight = exp2f((maxima[other] - maximum) * LOG2_E);
        total = fmaf(weight, totals[other], total);
        sum = fmaf(weight, mixed[other][threadIdx.x], sum);
    }
    pointer<float>(a.on.output)[size_t(blockIdx.x) * a.on.columns + first + threadIdx.x] = sum / total;
}

// Whole quads are copied; both buffers have room for that.
DEVICE void deliver_result(const fv_cuda_delivery &a) {
    await_previous_step();
    for (uint32_t at = 4 * (blockIdx.x * blockDim.x + threadIdx.x); at < a.count;
         at += 4 * gridDim.x * blockDim.x) {
        const float4 x = at + 4 <= a.count ? load_four(pointer<const float>(a.from) + at)
                                           : load_dense(pointer<const float>(a.from), at, a.count);
        store(pointer<float>(a.to) + at, x);
        if (!(isfinite(x.x) && isfinite(x.y) && isfinite(x.z) && isfinite(x.w)))
            *pointer<uint32_t>(a.not_finite) = 1;
    }
    for (uint32_t at = blockIdx.x * blockDim.x + threadIdx.x; at < a.moment_quads;
         at += gridDim.x * blockDim.x)
        pointer<uint4>(a.moments)[at] = {};
}
