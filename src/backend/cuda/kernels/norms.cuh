// Norms of rows and of heads, with the blocks and threads of rows.cuh.
#pragma once

#include "rows.cuh"

// One sum of each row over the block's warps. It is cleared ahead, so that reading it needs no loop.
struct RowSums {
    float4 parts[CORE][FV_CUDA_ROW_THREADS / 32 / 4 + 1];

    DEVICE void clear() {
        for (uint32_t warp = blockDim.x / 32 + threadIdx.x % 4;
             threadIdx.x < 32 && warp < FV_CUDA_ROW_THREADS / 32; warp += 4)
            reinterpret_cast<float *>(parts[threadIdx.x / 4])[warp] = 0;
    }

    DEVICE float of(float x) {
        float4 *own = parts[threadIdx.x % 32 / 4];
        reinterpret_cast<float *>(own)[threadIdx.x / 32] = quad_sum(x);
        __syncthreads();
        const float4 all = own[threadIdx.x % 4] + own[4 + threadIdx.x % 4];
        return quad_sum((all.x + all.y) + (all.z + all.w));
    }
};

using KeptValues = float4[FV_CUDA_NORM_WARP_COLUMNS / WARP_COLUMNS];
using NormSums = RowSums[2];

// blockIdx.y is the span within the output's row. With KEEP, the span is whole chunks and fits the registers,
// and its constants shared memory, and there is no activation; otherwise it is read three times. With PLAIN
// it is a layer norm or an RMS norm into an operand, and no more.
template <class Value, bool KEEP, bool PLAIN> struct Norm {
    static constexpr int KEPT = KEEP ? sizeof(KeptValues) / sizeof(float4) : 0;
    const fv_cuda_norm &a;
    const RowPlace own;
    const size_t start = (size_t(min(own.row, a.on.rows - 1)) * gridDim.y + blockIdx.y) * a.span;
    const float *affine = pointer<const float>(a.on.constants);
    const float per_span = 1.0f / a.span;
    NormSums &sums;
    KeptValues before;

    DEVICE Norm(const fv_cuda_norm &a, NormSums &sums, uint32_t shared_offset = 0) : a(a), sums(sums) {
        UNROLL for (RowSums &each : sums) each.clear();
        if (!KEEP)
            return;
        float *staged = reinterpret_cast<float *>(shared_memory) + shared_offset;
        for (uint32_t at = 4 * threadIdx.x; at < 2 * a.span; at += 4 * blockDim.x)
            copy_async(staged + at, affine + at);
        commit_copies();
        affine = staged;
    }

    DEVICE const float *input() const { return pointer<const float>(a.on.input) + start; }
    DEVICE float *floats() const { return pointer<float>(a.on.output) + start; }
    DEVICE bool combines() const { return !PLAIN && (a.adds || a.multiplies); }

    DEVICE void load(KeptValues &kept) {
        UNROLL for (int i = 0; i < KEPT; i++) {
            const uint32_t column = own.first_column + i * own.stride;
            kept[i] = load_if(column < a.span, input() + column, {});
            if (!PLAIN)
                before[i] =
                    load_if(combines() && column < a.span && own.row < a.on.rows, floats() + column, {});
        }
    }

    // Leaves its results in `kept` too.
    DEVICE void run(KeptValues &kept) const {
        UNROLL for (int i = 0; !PLAIN && i < KEPT; i++) kept[i] = clamp(kept[i], a.input_clamp);
        const uint32_t padded_span = (a.span + CORE - 1) / CORE * CORE;
        const auto for_each = [&](auto visit) {
            UNROLL for (int i = 0; i < KEPT; i++) visit(own.first_column + i * own.stride, kept[i], i);
            ROLLED for (uint32_t column = own.first_column; !KEEP && column < padded_span;
                        column += own.stride)
                visit(column, clamp(load_dense(input(), column, a.span), a.input_clamp), 0);
        };

        float sum = 0, square_sum = 0;
        for_each([&](uint32_t column, float4 x, int) {
            const auto inside = [&](float value, int i) { return column + !KEEP * i < a.span ? value : 0; };
            sum += (inside(x.x, 0) + inside(x.y, 1)) + (inside(x.z, 2) + inside(x.w, 3));
        });
        await_copies<0>();
        const bool normalises = PLAIN || !a.affine_only, to_floats = !PLAIN && a.to_floats;
        const float mean = a.rms || !normalises ? 0 : sums[0].of(sum) * per_span;
        for_each([&](uint32_t column, float4 x, int) {
            const auto apart = [&](float value, int i) {
                return column + !KEEP * i < a.span ? value - mean : 0;
            };
            x = {apart(x.x, 0), apart(x.y, 1), apart(x.z, 2), apart(x.w, 3)};
            square_sum += dot(x, x, 0);
        });
        square_sum = sums[1].of(square_sum); // its barrier also makes the constants visible
        const float scale = normalises ? rsqrtf(square_sum * per_span + a.epsilon) : 1;
        if (!KEEP && to_floats && own.row >= a.on.rows)
            return;

        Value *operand = pointer<Value>(a.on.output);
        for_each([&](uint32_t column, float4 x, int i) {
            x = {(x.x - mean) * scale, (x.y - mean) * scale, (x.z - mean) * scale, (x.w - mean) * scale};
            const bool exists = !KEEP || column < a.span;
            x = Affine(affine, exists ? column : 0)(x);
            if (!KEEP && a.activation.kind)
                x = activate<float>(a.activation, x);
            if (!PLAIN)
                x = clamp(x, a.clamp) * a.output_scale;
            if (combines()) {
                const float4 old = KEEP ? before[i] : load_dense(floats(), column, a.span);
                x = a.adds ? old + x : old * x;
            }
            kept[i] = x;
            if (!to_floats)
                store_if(
                    exists,
                    operand + operand_index(own.row, blockIdx.y * padded_span + column, a.on.padded_rows), x);
            else if (KEEP)
                store_if(exists && own.row < a.on.rows, floats() + column, x);
            else
                store_dense(floats(), column, a.span, x);
        });
        const uint32_t end = !to_floats && blockIdx.y == 0 ? a.on.columns : 0;
        for (uint32_t column = gridDim.y * padded_span + own.first_column; column < end; column += own.stride)
            store(operand + operand_index(own.row, column, a.on.padded_rows), float4{});
    }
};

template <class Value, bool KEEP, bool PLAIN> DEVICE void normalise(const fv_cuda_norm &a) {
    __shared__ NormSums parts;
    Norm<Value, KEEP, PLAIN> norm(a, parts);
    await_previous_step();
    KeptValues kept;
    norm.load(kept);
    norm.run(kept);
}

DEVICE void normalise_twice(const fv_cuda_two_norms &a) {
    __shared__ NormSums parts[2];
    Norm<half, true, false> first(a.first, parts[0]), second(a.second, parts[1], 2 * a.first.span);
    await_previous_step();
    KeptValues kept;
    first.load(kept);
    first.run(kept);
    second.run(kept);
}

// A warp makes one head of queries, keys or values. Without KEEP it reads the head twice, a value at a time.
template <class Value, bool KEEP> DEVICE void split_heads(const fv_cuda_heads &a) {
    constexpr int KEPT = KEEP ? FV_CUDA_LARGEST_KEPT_HEAD / WARP_COLUMNS : 1;
    await_previous_step();
    const uint32_t row = RowPlace().row, source_row = min(row, a.on.rows - 1), first = threadIdx.x % 4 * 4;
    const uint32_t head = blockIdx.y * (FV_CUDA_THREADS / 32) + threadIdx.x / 32, part = head / a.heads;
    if (part >= 3)
        return;
    const uint32_t chunks = (a.head_size + CORE - 1) / CORE;
    const float *input =
        pointer<const float>(a.on.input) + (size_t(source_row) * 3 * a.heads + head) * a.head_size;
    const float *gains = pointer<const float>(a.on.constants) + part * chunks * CORE;
    const fv_cuda_range range = a.clamps[part];
    const bool turns = a.rotary && part < 2;

    // Four columns of the result. The two of a rotary pair come from the head's two halves.
    const auto read = [&](const float *from, uint32_t column) -> float4 {
        const uint32_t near = turns ? column / 2 : column, far = near + (turns ? a.head_size / 2 : 2);
        const auto pair = [&](uint32_t at) {
            const auto one = [&](uint32_t i) { return i < a.head_size ? from[i] : 0; };
            return KEEP ? *reinterpret_cast<const float2 *>(from + at) : float2{one(at), one(at + 1)};
        };
        const float2 low = pair(near), high = pair(far);
        return {low.x, turns ? high.x : low.y, turns ? low.y : high.x, high.y};
    };
    const auto clamped = [&](float4 x, uint32_t column) -> float4 {
        const auto one = [&](float value, int i) {
            return KEEP || column + i < a.head_size ? clamp(value, range) : 0;
        };
        return {one(x.x, 0), one(x.y, 1), one(x.z, 2), one(x.w, 3)};
    };
    float4 kept[KEPT];
    UNROLL for (int i = 0; KEEP && i < KEPT; i++) {
        if (first + i * WARP_COLUMNS < a.head_size)
            kept[i] = read(input, first + i * WARP_COLUMNS);
    }
    const auto for_each = [&](auto visit) {
        UNROLL for (int i = 0; KEEP && i < KEPT; i++) {
            if (first + i * WARP_COLUMNS < a.head_size)
                visit(first + i * WARP_COLUMNS, clamped(kept[i], 0));
        }
        ROLLED for (uint32_t column = first; !KEEP && column < chunks * CORE; column += WARP_COLUMNS)
            visit(column, clamped(read(input, column), column));
    };

    float squares = 0;
    for_each([&](uint32_t, float4 x) { squares = dot(x, x, squares); });
    squares = quad_sum(squares);
    const float scale = a.normalised_parts >> part & 1 ? rsqrtf(squares / a.head_size + a.epsilon) : 1;
    for_each([&](uint32_t column, float4 x) {
        const float4 angles = load_if(
            turns, pointer<const float>(a.rotary) + (source_row * chunks * CORE + column), {1, 0, 1, 0});
        store(pointer<Value>(a.on.output) + head_index(head, row, column, chunks, a.on.padded_rows),
              rotate(x * scale * read(gains, column), angles));
    });
}
