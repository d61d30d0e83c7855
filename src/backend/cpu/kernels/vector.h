/* What every instruction set's vector header builds on. It has defined LANES. */
#include <stdint.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "base/arith.h"

#define INLINE static inline __attribute__((always_inline, unused))
#if defined(__SANITIZE_ADDRESS__) /* instrumented and unrolled, a file takes half a minute to compile */
#define FV_UNROLL
#else
#define FV_UNROLL _Pragma("GCC unroll 16")
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

INLINE floats splat(float value) {
    return value - (floats){0};
}

INLINE floats load(const void *from) {
    floats vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store(void *to, floats vector) {
    memcpy(to, &vector, sizeof vector);
}
