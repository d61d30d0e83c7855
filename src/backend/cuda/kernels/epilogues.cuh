// What becomes of a product's sums. An epilogue takes four neighbouring columns of a few rows, scaled and
// biased. What else it needs from memory it fetches in a step of its own, which is run well ahead.
#pragma once

#include "common.cuh"

constexpr uint32_t ACTIVATION_GELU_ERF = 1;
// Beyond it the curve's polynomial would turn back, and the activation is flat anyway.
constexpr float CURVE_LIMIT = 49;

template <class Value> DEVICE float activate(const fv_cuda_activation &a, float x) {
    if (sizeof(Value) == sizeof(float) && a.kind == ACTIVATION_GELU_ERF)
        return x * normcdff(x) * 2 * a.half_factor;
    const float square = fminf(x * x, CURVE_LIMIT);
    const float bend = fmaf(x, fmaf(fmaf(a.curve[2], square, a.curve[1]), square, a.curve[0]), a.curve[3]);
    return x * fmaf(sizeof(Value) == sizeof(float) ? tanhf(bend) : quick_tanh(bend), a.half_factor,
                    a.half_factor);
}

template <class Value> DEVICE float4 activate(const fv_cuda_activation &a, float4 x) {
    return {activate<Value>(a, x.x), activate<Value>(a, x.y), activate<Value>(a, x.z),
            activate<Value>(a, x.w)};
}

// For a curve that is only x * (c0 + c1 * x^2), which needs no limit.
DEVICE float activate_cubic(const fv_cuda_activation &a, float x) {
    const float half_x = x * a.half_factor;
    return fmaf(half_x, quick_tanh(x * fmaf(a.curve[1], x * x, a.curve[0])), half_x);
}

// RoPE on two pairs of neighbours. `t` holds each pair's cosine and sine.
DEVICE float4 rotate(float4 v, float4 t) {
    return {fmaf(v.x, t.x, -v.y * t.y), fmaf(v.y, t.x, v.x * t.y), fmaf(v.z, t.z, -v.w * t.w),
            fmaf(v.w, t.z, v.z * t.w)};
}

// A thread's rows come in pairs that are a core apart, and the pairs FAR apart.
template <int COUNT_, int FAR> struct Rows {
    static constexpr int COUNT = COUNT_;
    uint32_t first;

    static DEVICE int offset(int i) { return i % 2 * CORE + i / 2 * FAR; }
    // Those with a lower offset exist.
    DEVICE int left(uint32_t rows, bool columns_exist) const { return columns_exist ? rows - first : 0; }
};

// With ALIGNED, the width, the first column and the columns are multiples of 4.
template <class Value, bool ALIGNED> struct to_floats {
    template <class R> static DEVICE float *place(const fv_cuda_linear &a, R rows, int i) {
        return pointer<float>(a.on.output) + size_t(rows.first + R::offset(i)) * a.width;
    }

    template <class R>
    static DEVICE void fetch(const fv_cuda_linear &a, R rows, uint32_t column, float4 *before) {
        const int left = rows.left(a.on.rows, ALIGNED && a.accumulate && column < a.on.columns);
        UNROLL for (int i = 0; i < R::COUNT; i++) before[i] =
            load_if(R::offset(i) < left, place(a, rows, i) + column, {});
    }

    template <class R>
    static DEVICE void finish(const fv_cuda_linear &a, R rows, uint32_t column, const float4 *y,
                              const float4 *before) {
        const int left = rows.left(a.on.rows, column < a.on.columns);
        UNROLL for (int i = 0; i < R::COUNT; i++) {
            float *to = place(a, rows, i) + column;
            const float sums[] = {before[i].x + y[i].x, before[i].y + y[i].y, before[i].z + y[i].z,
                                  before[i].w + y[i].w};
            if (ALIGNED)
                store_if(R::offset(i) < left, to, float4{sums[0], sums[1], sums[2], sums[3]});
            UNROLL for (uint32_t j = 0; !ALIGNED && j < 4; j++) {
                if (R::offset(i) < left && column + j < a.on.columns)
                    to[j] = a.accumulate ? to[j] + sums[j] : sums[j];
            }
        }
    }
};

struct fetches_nothing {
    template <class R> static DEVICE void fetch(const fv_cuda_linear &, R, uint32_t, float4 *) {}
};

template <class Value, bool CUBIC> struct activated : fetches_nothing {
    static DEVICE float4 of(const fv_cuda_activation &a, float4 x) {
        if (!CUBIC)
            return activate<Value>(a, x);
        return {activate_cubic(a, x.x), activate_cubic(a, x.y), activate_cubic(a, x.z),
                activate_cubic(a, x.w)};
    }

    template <class R>
    static DEVICE void finish(const fv_cuda_linear &a, R rows, uint32_t column, const float4 *y,
                              const float4 *) {
        const int left = rows.left(a.on.padded_rows, column < a.on.columns);
        Value *to = pointer<Value>(a.on.output) + operand_index(rows.first, column, a.on.padded_rows);
        UNROLL for (int i = 0; i < R::COUNT; i++)
            store_if(R::offset(i) < left, to + R::offset(i) * SLAB, of(a.activation, y[i]));
    }
};
template <class Value, bool> using to_operand = activated<Value, false>;
template <class Value, bool> using to_cubic = activated<Value, true>;

// A gate and its value are neighbours.
template <class Value, bool CLAMPS> struct gate : fetches_nothing {
    static DEVICE float open(const fv_cuda_linear &a, float gate, float value) {
        if (!CLAMPS)
            return activate<Value>(a.activation, gate) * value;
        return clamp(activate<Value>(a.activation, clamp(gate, a.gate_clamp)) * clamp(value, a.value_clamp),
                     a.clamp);
    }

    template <class R>
    static DEVICE void finish(const fv_cuda_linear &a, R rows, uint32_t column, const float4 *y,
                              const float4 *) {
        const int left = rows.left(a.on.padded_rows, column < a.on.columns);
        Value *to = pointer<Value>(a.on.output) + operand_index(rows.first, column / 2, a.on.padded_rows);
        UNROLL for (int i = 0; i < R::COUNT; i++)
            store_if(R::offset(i) < left, to + R::offset(i) * SLAB,
                     float2{open(a, y[i].x, y[i].y), open(a, y[i].z, y[i].w)});
    }
};
template <class Value, bool> using to_gated = gate<Value, false>;
template <class Value, bool> using to_clamped = gate<Value, true>;

// So are the two of a rotary pair.
template <class Value, bool> struct to_heads {
    static DEVICE uint32_t head_of(const fv_cuda_linear &a, uint32_t column) {
        return __umulhi(column, a.per_head_size);
    }

    template <class R>
    static DEVICE void fetch(const fv_cuda_linear &a, R rows, uint32_t column, float4 *rope) {
        const int left = rows.left(a.on.rows, column < a.rope_columns);
        const float *from =
            pointer<const float>(a.rotary) + ((rows.first - head_of(a, column)) * a.head_size + column);
        UNROLL for (int i = 0; i < R::COUNT; i++) rope[i] =
            load_if(R::offset(i) < left, from + R::offset(i) * a.head_size, {1, 0, 1, 0});
    }

    template <class R>
    static DEVICE void finish(const fv_cuda_linear &a, R rows, uint32_t column, const float4 *y,
                              const float4 *rope) {
        const int left = rows.left(a.on.padded_rows, column < a.on.columns);
        const uint32_t head = head_of(a, column);
        Value *to = pointer<Value>(a.on.output) + head_index(head, rows.first, column - head * a.head_size,
                                                             a.head_size / CORE, a.on.padded_rows);
        UNROLL for (int i = 0; i < R::COUNT; i++)
            store_if(R::offset(i) < left, to + R::offset(i) * a.head_size, rotate(y[i], rope[i]));
    }
};

// Scales and biases one run of 16 columns of a block's two rows. `affine` starts at the tile's first column.
template <int COUNT>
DEVICE void apply_affine(const float (&sums)[COUNT], const float *affine, int run, float4 *y) {
    const Affine own(affine + 32 * run, threadIdx.x % 4 * 4);
    UNROLL for (int i = 0; i < 2; i++) {
        const float *s = &sums[8 * run + 2 * i];
        y[i] = own({s[0], s[1], s[4], s[5]});
    }
}

// Finishes a warp's sums, in the order that mma.sync and wgmma leave them: BLOCKS of 16 rows, FAR apart. It
// fetches for AHEAD runs of 16 columns when it is made, and stays that far ahead.
template <class Epilogue, int BLOCKS, int FAR, int COLUMNS, int AHEAD> struct TileEpilogue {
    const fv_cuda_linear &a;
    const Rows<2 * BLOCKS, FAR> rows;
    const uint32_t column;
    float4 fetched[AHEAD][2 * BLOCKS];

    DEVICE TileEpilogue(const fv_cuda_linear &a, uint32_t first_row, uint32_t first_column)
        : a(a), rows{first_row + threadIdx.x % 32 / 4}, column(first_column + threadIdx.x % 4 * 4) {
        UNROLL for (int run = 0; run < AHEAD; run++)
            Epilogue::fetch(a, rows, column + 16 * run, fetched[run]);
    }

    DEVICE void finish(const float (&sums)[BLOCKS][COLUMNS / 2], const float *affine) {
        UNROLL for (int run = 0; run < COLUMNS / 16; run++) {
            float4 y[2 * BLOCKS];
            UNROLL for (int block = 0; block < BLOCKS; block++)
                apply_affine(sums[block], affine, run, y + 2 * block);
            Epilogue::finish(a, rows, column + 16 * run, y, fetched[run % AHEAD]);
            if (run + AHEAD < COLUMNS / 16)
                Epilogue::fetch(a, rows, column + 16 * (run + AHEAD), fetched[run % AHEAD]);
        }
    }
};
