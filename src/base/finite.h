#ifndef FV_BASE_FINITE_H
#define FV_BASE_FINITE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* No branch in the loop, so that it vectorises: only an exponent of all ones carries into the top bit. */
static inline bool fv_all_finite(const float *values, size_t count) {
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        carries |= (bits & 0x7f800000) + 0x00800000;
    }
    return carries >> 31 == 0;
}

#endif
