#include "weights/widen.h"

#include "base/half.h"

static uint16_t load_half(const uint8_t *stored) {
    uint16_t half;
    memcpy(&half, stored, sizeof half);
    return half;
}

void fv_widen_f16(const uint8_t *stored, size_t count, float *values) {
    for (size_t i = 0; i < count; i++)
        values[i] = fv_f16_to_f32(load_half(stored + 2 * i));
}

void fv_widen_bf16(const uint8_t *stored, size_t count, float *values) {
    enum { GROUP = 16 };
    size_t i = 0;
    for (; i + GROUP <= count; i += GROUP) { /* the copy rules out overlap, so compilers vectorise this */
        uint16_t group[GROUP];
        memcpy(group, stored + 2 * i, sizeof group);
        for (size_t j = 0; j < GROUP; j++)
            values[i + j] = fv_bf16_to_f32(group[j]);
    }
    for (; i < count; i++)
        values[i] = fv_bf16_to_f32(load_half(stored + 2 * i));
}

void fv_widen_q8(const uint8_t *stored, size_t count, float *values) {
    for (size_t i = 0; i < count; i += FV_Q8_VALUES, stored += FV_Q8_BYTES) {
        const float scale = fv_f16_to_f32(load_half(stored));
        int8_t steps[FV_Q8_VALUES];
        memcpy(steps, stored + 2, sizeof steps);
        for (size_t j = 0; j < FV_Q8_VALUES; j++)
            values[i + j] = scale * (float)steps[j];
    }
}
