/* Most bytes of a GGUF file are names and weights. Half of these changes go to a count, size or type. */
#include <string.h>

#include "mutator.h"

/* The next little-endian number of 4 bytes that is from 1 to 255, or `size`. */
static size_t next_number(const uint8_t *data, size_t size, size_t at) {
    for (; at + sizeof(uint64_t) <= size; at++)
        if (data[at] && memcmp(data + at + 1, "\0\0\0", 3) == 0)
            return at;
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    const size_t at = size && fuzz_pick(&seed, 2) ? next_number(data, size, fuzz_pick(&seed, size)) : size;
    if (at == size)
        return LLVMFuzzerMutate(data, size, capacity);
    /* A random start most often lies in a name, and the numbers that follow one stand close together. */
    size_t chosen = at;
    for (size_t skipped = fuzz_pick(&seed, 4); skipped > 0; skipped--)
        chosen = next_number(data, size, chosen + 1);
    const uint64_t edge = fuzz_edge_number(&seed, fuzz_pick(&seed, 2) ? 32 : 64);
    const uint64_t value = fuzz_pick(&seed, 2) ? fuzz_pick(&seed, 18) : edge;
    memcpy(data + (chosen < size ? chosen : at), &value, value > UINT32_MAX ? 8 : 4);
    return size;
}
