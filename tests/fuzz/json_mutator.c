/* Most changes of bytes only break the syntax of JSON. Half of these swap one value for another instead. */
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "fuzz.h"
#include "mutator.h"

/* clang-format off */
static const char *const values[] = {
    "null", "true", "false", "\"\"", "\"\\u0000\"", "[]", "{}", "[0]", "[1,1,1]", "[0,0]",
    "{\"height\":3,\"width\":8}", "{\"shortest_edge\":5}", "{\"longest_edge\":9}",
    "-1", "-2", "0.5", "1e-30", "1e-46", "1e-300", "1e30", "1e39", "1e300", "NaN", "Infinity",
    "2147483647", "-2147483649", "9223372036854775807", "-9223372036854775808", "18446744073709551616"};
/* clang-format on */

static bool is_one_of(uint8_t byte, const char *set) {
    return byte && strchr(set, byte);
}

/* The next string, word or number from `from` on that follows a colon, a bracket or a comma. */
static fuzz_bytes next_value(const uint8_t *data, size_t size, size_t from) {
    for (size_t start = from + 1; start < size; start++) {
        if (!is_one_of(data[start - 1], ":[,"))
            continue;
        size_t end = start;
        while (end < size && !is_one_of(data[end], ":,[]{}\n"))
            end++;
        if (end > start && end < size && is_one_of(data[end], ",]}"))
            return (fuzz_bytes){data + start, end - start};
    }
    return (fuzz_bytes){data, 0};
}

static size_t invent_value(const uint8_t *data, size_t size, unsigned *seed, char *text, size_t capacity) {
    const fuzz_bytes other = next_value(data, size, fuzz_pick(seed, size));
    switch (fuzz_pick(seed, 4)) {
    case 0: snprintf(text, capacity, "%zu", fuzz_pick(seed, 18)); break;
    case 1: snprintf(text, capacity, "%zu", (size_t)fuzz_edge_number(seed, 34)); break;
    case 2: snprintf(text, capacity, "%.*s", (int)other.size, (const char *)other.data); break;
    default: snprintf(text, capacity, "%s", values[fuzz_pick(seed, FV_COUNT(values))]);
    }
    return strlen(text);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (size == 0 || fuzz_pick(&seed, 2))
        return LLVMFuzzerMutate(data, size, capacity);
    char text[128];
    const fuzz_bytes old = next_value(data, size, fuzz_pick(&seed, size));
    const size_t start = (size_t)(old.data - data),
                 length = invent_value(data, size, &seed, text, sizeof text);
    if (old.size == 0 || size - old.size + length > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memmove(data + start + length, data + start + old.size, size - start - old.size);
    memcpy(data + start, text, length);
    return size - old.size + length;
}
