#include "backend/cpu/kernels.h"

extern const fv_kernels fv_scalar_f32, fv_scalar_int16, fv_avx2_f32, fv_avx2_int16, fv_avxvnni_int16,
    fv_avx512_f32, fv_avx512_int16, fv_avx512vnni_int16, fv_avx512bf16_bf16, fv_amx_bf16, fv_neon_f32,
    fv_neon_int16;

const fv_kernels *const fv_all_kernels[] = {
    &fv_scalar_f32,
    &fv_scalar_int16,
#if defined(__x86_64__)
    &fv_avx2_f32,
    &fv_avx2_int16,
    &fv_avxvnni_int16,
    &fv_avx512_f32,
    &fv_avx512_int16,
    &fv_avx512vnni_int16,
    &fv_avx512bf16_bf16,
    &fv_amx_bf16,
#elif defined(__aarch64__)
    &fv_neon_f32,   &fv_neon_int16,
#endif
    NULL,
};

/* The int16 dot product is more precise than the bf16 one, as fast on AMD, and four times as fast on Intel.
 */
static bool is_a_step_back(fv_isa isa) {
    return isa == FV_ISA_AVX512BF16 && !fv_isa_requested(isa);
}

const fv_kernels *fv_select_kernels(fovea_precision precision) {
    const int values_per_word = precision == FOVEA_PRECISION_F32 ? 1 : 2;
    const fv_kernels *best = NULL;
    for (const fv_kernels *const *each = fv_all_kernels; *each; each++)
        if ((*each)->values_per_word == values_per_word && fv_isa_allowed((*each)->isa) &&
            !is_a_step_back((*each)->isa))
            best = *each;
    return best;
}
