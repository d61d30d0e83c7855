// The running softmax of a warp's 16 queries, on scores as mma.sync and wgmma leave them: value 4j + i is key
// 8j + 2 * (lane % 4) + i % 2 of row lane / 4 + 8 * (i / 2). Scores are in units of log 2 already.
#pragma once

#include "plain.cuh"

// Weights are 2^(score - reference), in float16. The reference need not be the maximum: it only moves when a
// weight would overflow, so most tiles need neither shuffles nor a rescaled output. A new maximum gets the
// weight 2^PEAK_AT, which leaves room both above it and below.
constexpr float PEAK_AT = 6, HIGHEST = 15;

struct Softmax {
    float reference[2] = {-INFINITY, -INFINITY}, total[2] = {};
    float fade[2];
    bool moved;

    // `first` and `end` count from the tile's first key.
    template <int COUNT> static DEVICE void mask(float (&scores)[COUNT], int first, int end) {
        if (first <= 0 && end >= 2 * COUNT)
            return;
        const int own = threadIdx.x % 4 * 2;
        first -= own;
        end -= own;
        UNROLL for (int i = 0; i < COUNT; i++) {
            const int key = i / 4 * CORE + i % 2;
            scores[i] = key >= first && key < end ? scores[i] : -INFINITY;
        }
    }

    // With SHIFTED, the reference has been taken off the scores already. It is always a whole number.
    template <bool SHIFTED = false, int COUNT> DEVICE void weigh(float (&scores)[COUNT]) {
        float peaks[4] = {scores[0], scores[1], scores[2], scores[3]};
        UNROLL for (int i = 4; i < COUNT; i++) peaks[i % 4] = fmaxf(peaks[i % 4], scores[i]);
        float peak[2] = {fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3])};
        const auto shifted = [&](float score, int row) { return SHIFTED ? score : score - reference[row]; };
        moved = __any_sync(ALL_LANES, shifted(peak[0], 0) > HIGHEST || shifted(peak[1], 1) > HIGHEST);
        if (moved) {
            UNROLL for (int row = 0; row < 2; row++) {
                peak[row] = fmaxf(peak[row], __shfl_xor_sync(ALL_LANES, peak[row], 1));
                peak[row] = fmaxf(peak[row], __shfl_xor_sync(ALL_LANES, peak[row], 2));
                const float next =
                    fmaxf(reference[row], ceilf(peak[row] - PEAK_AT) + (SHIFTED ? reference[row] : 0));
                UNROLL for (int i = 2 * row; SHIFTED && i < COUNT; i += 4) {
                    scores[i] -= next - reference[row];
                    scores[i + 1] -= next - reference[row];
                }
                fade[row] = quick_exp2(reference[row] - next);
                reference[row] = next;
                total[row] *= fade[row];
            }
        }
        UNROLL for (int i = 0; i < COUNT; i++) {
            scores[i] = quick_exp2(shifted(scores[i], i % 4 / 2));
            total[i % 4 / 2] += scores[i];
        }
    }

    // Between one tile's weigh and its product with the values.
    template <int COUNT> DEVICE void rescale(float (&out)[COUNT]) const {
        if (moved) {
            UNROLL for (int i = 0; i < COUNT; i++) out[i] *= fade[i % 4 / 2];
        }
    }

    template <int COUNT>
    DEVICE void write(const fv_cuda_attention &a, const float (&out)[COUNT], uint32_t head, int first_query,
                      int end) const {
        end = written_end(a, end);
        UNROLL for (int row = 0; row < 2; row++) {
            const int query = first_query + threadIdx.x % 32 / 4 + row * CORE;
            const float share = quick_inverse(quad_sum(total[row]));
            UNROLL for (int i = 2 * row; i < COUNT; i += 4) {
                const uint32_t column = (head * (COUNT / 4) + i / 4) * CORE + threadIdx.x % 4 * 2;
                store_if(query < end,
                         pointer<half>(a.on.output) + operand_index(query, column, a.on.padded_rows),
                         float2{out[i] * share, out[i + 1] * share});
            }
            if (query < end)
                clear_padding<half>(a, head, query);
        }
    }
};

// Four of them are the left operand for 16 keys.
template <int COUNT> DEVICE void pack_weights(const float (&scores)[2 * COUNT], uint32_t (&weights)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) weights[i] = pack(scores[2 * i], scores[2 * i + 1]);
}
