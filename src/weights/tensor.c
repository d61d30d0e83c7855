#include "weights/tensor.h"

#include <string.h>

#include "base/arith.h"
#include "base/isa.h"
#include "weights/files.h"
#include "weights/widen.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are read in the machine's byte order");

static fv_widener *widener_for(fv_dtype type) {
#ifdef __x86_64__
    if (fv_isa_allowed(FV_ISA_AVX2))
        return type == FV_F16 ? fv_widen_f16_avx2 : type == FV_BF16 ? fv_widen_bf16_avx2 : fv_widen_q8_avx2;
#endif
    return type == FV_F16 ? fv_widen_f16 : type == FV_BF16 ? fv_widen_bf16 : fv_widen_q8;
}

static uint64_t stored_size(fv_dtype type, uint64_t count) {
    return type == FV_Q8_0 ? count / FV_Q8_VALUES * FV_Q8_BYTES : count * (type == FV_F32 ? 4 : 2);
}

/* One system call and no buffer: the stored bytes land at the end of `values` and are widened in place. */
static fovea_status read_aligned(const fv_tensor *tensor, uint64_t first, size_t count, float *values,
                                 fovea_error *error) {
    const size_t size = stored_size(tensor->type, count);
    uint8_t *stored = (uint8_t *)(values + count) - size;
    FV_TRY(fv_read_at(tensor->descriptor, tensor->offset + stored_size(tensor->type, first), stored, size,
                      error));
    if (tensor->type != FV_F32)
        widener_for(tensor->type)(stored, count, values);
    return FOVEA_OK;
}

static fovea_status read_blocks(const fv_tensor *tensor, uint64_t first, size_t count, float *values,
                                fovea_error *error) {
    while (count > 0) {
        const size_t skipped = first % FV_Q8_VALUES;
        size_t taken = count - count % FV_Q8_VALUES;
        if (skipped == 0 && taken > 0) {
            FV_TRY(read_aligned(tensor, first, taken, values, error));
        } else {
            float block[FV_Q8_VALUES];
            FV_TRY(read_aligned(tensor, first - skipped, FV_Q8_VALUES, block, error));
            taken = FV_MIN(count, FV_Q8_VALUES - skipped);
            memcpy(values, block + skipped, taken * sizeof *values);
        }
        first += taken;
        values += taken;
        count -= taken;
    }
    return FOVEA_OK;
}

fovea_status fv_tensor_read(const fv_tensor *tensor, uint64_t first, size_t count, float *values,
                            fovea_error *error) {
    if (tensor->type == FV_OTHER_DTYPE)
        return FV_FAIL(error, FOVEA_ERROR_MODEL,
                       "tensor %s has type %s; only F32, F16, BF16 and Q8_0 are supported", tensor->name,
                       tensor->type_name);
    if (first > tensor->count || count > tensor->count - first)
        return FV_FAIL(error, FOVEA_ERROR_MODEL, "tensor %s has fewer values than are needed", tensor->name);
    if (count == 0)
        return FOVEA_OK;
    const fovea_status status = tensor->type == FV_Q8_0 ? read_blocks(tensor, first, count, values, error)
                                                        : read_aligned(tensor, first, count, values, error);
    if (status != FOVEA_OK)
        fv_add_context(error, "tensor %s", tensor->name);
    return status;
}
