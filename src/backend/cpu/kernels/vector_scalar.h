/* Four lanes of portable C, for the compiler to map onto whatever the baseline has. */
#define LANES 4
#define TILE_ROWS 6
#include "backend/cpu/kernels/vector.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include <math.h>

INLINE floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
}

INLINE floats choose(ints mask, floats when_set, floats otherwise) {
    return (floats)((mask & (ints)when_set) | (~mask & (ints)otherwise));
}

/* As on x86, a NaN gives the second argument. */
INLINE floats larger(floats a, floats b) {
    return choose(a > b, a, b);
}

INLINE floats smaller(floats a, floats b) {
    return choose(a < b, a, b);
}

INLINE floats square_root(floats a) {
    return (floats){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}

INLINE bool any_larger(floats a, floats b) {
    const ints mask = a > b;
    return mask[0] | mask[1] | mask[2] | mask[3];
}

INLINE float sum_lanes(floats a) {
    return (a[0] + a[2]) + (a[1] + a[3]);
}

INLINE floats load_some(const float *from, int count) {
    floats vector = {0};
    memcpy(&vector, from, count * sizeof(float));
    return vector;
}

INLINE void store_some(float *to, floats vector, int count) {
    memcpy(to, &vector, count * sizeof(float));
}

INLINE void store_low_halves(void *to, words vector) {
    const uint16_t halves[LANES] = {vector[0], vector[1], vector[2], vector[3]};
    memcpy(to, halves, sizeof halves);
}

INLINE words join_low_halves(words low, words high) {
    return (low & 0xffff) | high << 16;
}

/* Unsigned, because the rows that fill up a last tile hold anything and may overflow. */
INLINE ints add_pair_products(ints sum, words a, words b) {
#if defined(__SSE2__)
    return (ints)((words)sum + (words)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
    return (ints)((words)sum + (words)(((ints)(a << 16) >> 16) * ((ints)(b << 16) >> 16)) +
                  (words)(((ints)a >> 16) * ((ints)b >> 16)));
#endif
}
