/* 16 registers: 12 sums, two of the panel, one broadcast and one product. */
#define LANES 8
#define TILE_ROWS 6
#include "backend/cpu/kernels/vector.h"

#include <immintrin.h>

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE floats square_root(floats a) {
    return _mm256_sqrt_ps(a);
}

INLINE bool any_larger(floats a, floats b) {
    return _mm256_movemask_ps((floats)(a > b));
}

INLINE float sum_lanes(floats a) {
    __m128 half = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE __m256i first_lanes(int count) {
    return (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

INLINE floats load_some(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

/* Not vmaskmovps, whose store is microcoded on AMD. */
INLINE void store_some(float *to, floats vector, int count) {
    if (count == LANES / 2)
        _mm_storeu_ps(to, _mm256_castps256_ps128(vector));
    else
        memcpy(to, &vector, count * sizeof(float));
}

INLINE void store_low_halves(void *to, words vector) {
    const __m256i packed = _mm256_shuffle_epi8(
        (__m256i)vector, _mm256_setr_epi64x(0x0d0c090805040100, -1, 0x0d0c090805040100, -1));
    _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08)));
}

INLINE words join_low_halves(words low, words high) {
    return (words)_mm256_blend_epi16((__m256i)low, (__m256i)(high << 16), 0xaa);
}

INLINE ints add_pair_products(ints sum, words a, words b) {
    return (ints)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

#define VECTOR_REGISTER "ymm"
#define VECTOR_CLOBBERS FIRST_16_REGISTERS
