// The online softmax of a warp's 16 queries, on scores as mma.sync and wgmma leave them: value 4j + i is key
// 8j + 2 * (lane % 4) + i % 2 of row lane / 4 + 8 * (i / 2). Scores are in units of log 2 already.
//
// Weights are 2^(score - reference), in float16. The reference need not be the running maximum. It moves only
// when a weight would overflow, and the weights' sum shows that. So most blocks of keys need no maximum, no
// shuffles and no rescaled output.
#pragma once

#include "plain.cuh"

// A new maximum gets about the weight 2^MAXIMUM_AT, which leaves room both above it and below. With less room
// above, sharp attention moves some row's reference in most blocks of keys.
constexpr float MAXIMUM_AT = 2, LARGEST_SUM = 1 << 15;

// With SHIFTED, the reference has been taken off the scores already. It is always a whole number.
template <bool SHIFTED, int KEYS, int CHUNKS> struct Softmax {
    using Scores = float[KEYS / 2];
    using Weights = uint32_t[KEYS / 4]; // four of them are the left operand for 16 keys

    float reference[2] = {}, total[2] = {};
    float sums[2]; // of one block of keys
    float out[4 * CHUNKS] = {};

    // `first` and `end` count from the block's first key. Returns whether any key lies outside them.
    static DEVICE bool mask(Scores &scores, int first, int end) {
        if (first <= 0 && end >= KEYS)
            return false;
        const int own = threadIdx.x % 4 * 2;
        first -= own;
        end -= own;
        UNROLL for (int i = 0; i < KEYS / 2; i++) {
            const int key = i / 4 * CORE + i % 2;
            scores[i] = key >= first && key < end ? scores[i] : -INFINITY;
        }
        return true;
    }

    DEVICE void move_reference(Scores &scores, bool is_first) {
        UNROLL for (int row = 0; row < 2; row++) {
            float maximum = -INFINITY;
            UNROLL for (int i = 2 * row; i < KEYS / 2; i += 4) maximum =
                fmaxf(maximum, fmaxf(scores[i], scores[i + 1]));
            maximum = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 1));
            maximum = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 2));
            const float wanted = ceilf(maximum - MAXIMUM_AT) + (SHIFTED ? reference[row] : 0);
            const float next = is_first ? wanted : fmaxf(reference[row], wanted);
            const float rise = next - reference[row], rescale = is_first ? 0 : quick_exp2(-rise);
            reference[row] = next;
            total[row] *= rescale;
            UNROLL for (int i = 2 * row; SHIFTED && i < KEYS / 2; i += 4) {
                scores[i] -= rise;
                scores[i + 1] -= rise;
            }
            UNROLL for (int i = 2 * row; i < 4 * CHUNKS; i += 4) {
                out[i] *= rescale;
                out[i + 1] *= rescale;
            }
        }
    }

    // Takes `count` keys from `first` on.
    DEVICE void exponentiate(const Scores &scores, Weights &weights, int first = 0, int count = KEYS) {
        UNROLL for (int i = first / 4; i < (first + count) / 4; i++) {
            const float shift = SHIFTED ? 0 : reference[i % 2];
            const float low = quick_exp2(scores[2 * i] - shift), high = quick_exp2(scores[2 * i + 1] - shift);
            weights[i] = pack(low, high);
            sums[i % 2] = i < 2 ? low + high : sums[i % 2] + (low + high);
        }
    }

    DEVICE float largest_sum() const { return fmaxf(sums[0], sums[1]); }
    DEVICE void add_sums() { total[0] += sums[0], total[1] += sums[1]; }

    // Follows exponentiate, which the first block of keys can do without. Returns whether the reference
    // moved. No product may be running on `out` or `weights`.
    DEVICE bool accept(Scores &scores, Weights &weights, bool is_first) {
        const bool moves = is_first || __any_sync(ALL_LANES, largest_sum() > LARGEST_SUM);
        if (moves) {
            move_reference(scores, is_first);
            exponentiate(scores, weights);
        }
        add_sums();
        return moves;
    }

    DEVICE void write(const fv_cuda_attention &a, uint32_t head, int first_query, int end) const {
        end = written_end(a, end);
        UNROLL for (int row = 0; row < 2; row++) {
            const int query = first_query + threadIdx.x % 32 / 4 + row * CORE;
            const float share = quick_inverse(quad_sum(total[row]));
            UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
                const uint32_t column = (head * CHUNKS + chunk) * CORE + threadIdx.x % 4 * 2;
                const float *pair = out + 4 * chunk + 2 * row;
                store_if(query < end,
                         pointer<half>(a.on.output) + operand_index(query, column, a.on.padded_rows),
                         float2{clamp(pair[0] * share, a.clamp), clamp(pair[1] * share, a.clamp)});
            }
            if (query < end)
                clear_padding<half>(a, head, query);
        }
    }
};

// A warp's 16 queries as the left operand of mma.sync or wgmma. Those past the segment's end are zeros.
template <int CHUNKS>
DEVICE void load_queries(uint32_t *to, const fv_cuda_attention &a, uint32_t head, int first_query, int end) {
    UNROLL for (int half_tile = 0; half_tile < 2; half_tile++) {
        const int query = first_query + threadIdx.x % 32 / 4 + half_tile * CORE;
        const half *from = pointer<const half>(a.on.input) +
                           head_index(head, query, threadIdx.x % 4 * 2, CHUNKS, a.on.padded_rows);
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) to[2 * chunk + half_tile] =
            query < end ? *reinterpret_cast<const uint32_t *>(from + chunk * CORE_VALUES) : 0;
    }
}
