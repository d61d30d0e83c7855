/* Stored values to float32. The stored bytes may lie at the very end of `values`: a widener works upwards
 * and loads before it stores, so it never overwrites what it has yet to read. */
#ifndef FV_WEIGHTS_WIDEN_H
#define FV_WEIGHTS_WIDEN_H

#include <stddef.h>
#include <stdint.h>

/* A Q8_0 block is an F16 scale and 32 signed bytes. */
enum { FV_Q8_VALUES = 32, FV_Q8_BYTES = 2 + FV_Q8_VALUES };

/* `count` is in values, and for Q8_0 makes whole blocks. */
typedef void fv_widener(const uint8_t *stored, size_t count, float *values);

fv_widener fv_widen_f16, fv_widen_bf16, fv_widen_q8;
fv_widener fv_widen_f16_avx2, fv_widen_bf16_avx2, fv_widen_q8_avx2;

#endif
