/* ARMv8-A without extensions. 32 registers: 24 sums, and the rest for the panel and the rows' words. */
#define LANES 4
#define TILE_ROWS 12
#include "backend/cpu/kernels/vector.h"

#include <arm_neon.h>

INLINE floats multiply_add(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

/* The kernels rely on a NaN in the second argument passing through, which fmaxnm and fminnm would drop. */
INLINE floats larger(floats a, floats b) {
    return vmaxq_f32(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return vminq_f32(a, b);
}

INLINE floats square_root(floats a) {
    return vsqrtq_f32(a);
}

INLINE bool any_larger(floats a, floats b) {
    return vmaxvq_u32(vcgtq_f32(a, b));
}

INLINE float sum_lanes(floats a) {
    return vaddvq_f32(a);
}

INLINE floats load_some(const float *from, int count) {
    return (floats){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void store_some(float *to, floats vector, int count) {
    memcpy(to, &vector, count * sizeof(float));
}

INLINE void store_low_halves(void *to, words vector) {
    const uint16x4_t halves = vmovn_u32(vector);
    memcpy(to, &halves, sizeof halves);
}

INLINE words join_low_halves(words low, words high) {
    return vsliq_n_u32(low, high, 16);
}

/* `a` is a broadcast, so its first word is enough. `b` is split once for all the rows of a tile. */
INLINE ints add_pair_products(ints sum, words a, words b) {
    sum = vmlal_laneq_s16(sum, vmovn_s32((ints)b), (int16x8_t)a, 0);
    return vmlal_laneq_s16(sum, vshrn_n_s32((ints)b, 16), (int16x8_t)a, 1);
}
