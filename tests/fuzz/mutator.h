/* libFuzzer's hook for a target's own way to change an input, and its default. Both return the new size. */
#ifndef TESTS_FUZZ_MUTATOR_H
#define TESTS_FUZZ_MUTATOR_H

#include <stdint.h>
#include <stdlib.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static inline size_t fuzz_pick(unsigned *seed, size_t count) {
    return (size_t)rand_r(seed) % count;
}

/* Next to a power of two below 2^bits, where limits lie. */
static inline uint64_t fuzz_edge_number(unsigned *seed, size_t bits) {
    const uint64_t power = (uint64_t)1 << fuzz_pick(seed, bits);
    return power + fuzz_pick(seed, 3) - 1;
}

#endif
