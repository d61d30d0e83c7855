#include "backend/gpu/narrow.h"

#include <math.h>

#include "base/half.h"
#include "base/isa.h"

static float norm(const float *values, size_t count) {
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sqrtf(sum);
}

static void narrow(const float *values, size_t count, float factor, uint16_t *halves) {
    for (size_t i = 0; i < count; i++)
        halves[i] = fv_f32_to_f16(values[i] * factor);
}

const fv_narrower *fv_best_narrower(void) {
    static const fv_narrower portable = {norm, narrow};
#if defined(__x86_64__)
    extern const fv_narrower fv_narrower_avx2;
    if (fv_isa_allowed(FV_ISA_AVX2))
        return &fv_narrower_avx2;
#endif
    return &portable;
}
