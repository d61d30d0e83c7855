/* Reads big-endian fields of any width. Past the end all is 0, so a parser needs no checks of its own. */
#ifndef FV_IMAGE_BITS_H
#define FV_IMAGE_BITS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arith.h"

typedef struct fv_bits {
    const uint8_t *bytes;
    uint64_t size; /* in bytes */
    uint64_t at;   /* in bits */
} fv_bits;

static inline uint64_t fv_bytes_left(const fv_bits *in) {
    return in->size - FV_MIN(in->size, in->at / 8);
}

static inline void fv_skip_bits(fv_bits *in, uint64_t count) {
    in->at += count;
}

/* Of more than 64 the last count. */
static inline uint64_t fv_take_bits(fv_bits *in, uint64_t count) {
    uint64_t value = 0;
    for (; count > 0; count--, in->at++)
        value = value << 1 | (fv_bytes_left(in) ? in->bytes[in->at / 8] >> (7 - in->at % 8) & 1 : 0);
    return value;
}

/* An exponential-Golomb number. */
static inline uint64_t fv_take_golomb(fv_bits *in) {
    int zeros = 0;
    while (zeros < 32 && !fv_take_bits(in, 1))
        zeros++;
    return ((uint64_t)1 << zeros) - 1 + fv_take_bits(in, zeros);
}

/* The next `size` bytes, or as many as there are. */
static inline fv_bits fv_take_bytes(fv_bits *in, uint64_t size) {
    const fv_bits part = {in->bytes + (in->size - fv_bytes_left(in)), FV_MIN(size, fv_bytes_left(in)), 0};
    in->at += 8 * part.size;
    return part;
}

#endif
