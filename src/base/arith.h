#ifndef FV_BASE_ARITH_H
#define FV_BASE_ARITH_H

#include <stddef.h>

#define FV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FV_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FV_MAX(a, b) ((a) > (b) ? (a) : (b))
#define FV_MIB ((size_t)1 << 20)

static inline size_t fv_ceil_div(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t fv_round_up(size_t value, size_t unit) {
    return fv_ceil_div(value, unit) * unit;
}

#endif
