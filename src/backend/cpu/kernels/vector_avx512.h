/* 32 registers: 24 sums are enough to hide the latency of a dot product on two pipes. */
#define LANES 16
#define TILE_ROWS 12
#include "backend/cpu/kernels/vector.h"

#include <immintrin.h>

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE floats square_root(floats a) {
    return _mm512_sqrt_ps(a);
}

INLINE bool any_larger(floats a, floats b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
}

INLINE float sum_lanes(floats a) {
    return _mm512_reduce_add_ps(a);
}

INLINE floats load_some(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void store_some(float *to, floats vector, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), vector);
}

INLINE void store_low_halves(void *to, words vector) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)vector));
}

INLINE words join_low_halves(words low, words high) {
    return (words)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)low, (__m512i)(high << 16));
}

INLINE ints add_pair_products(ints sum, words a, words b) {
    return (ints)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

#define VECTOR_REGISTER "zmm"
#define VECTOR_CLOBBERS                                                                                      \
    FIRST_16_REGISTERS, "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24",     \
        "xmm25", "xmm26", "xmm27"
