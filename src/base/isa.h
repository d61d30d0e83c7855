/* Which instruction sets may be used: what the processor has, capped by FOVEA_CPU. */
#ifndef FV_BASE_ISA_H
#define FV_BASE_ISA_H

#include <stdbool.h>

#include "base/error.h"

/* In the order of the cap. A processor may lack a level and have a later one. */
typedef enum fv_isa {
    FV_ISA_SCALAR,
    FV_ISA_NEON,
    FV_ISA_AVX2, /* with FMA and F16C */
    FV_ISA_AVXVNNI,
    FV_ISA_AVX512, /* F, BW, DQ and VL */
    FV_ISA_AVX512VNNI,
    FV_ISA_AVX512BF16,
    FV_ISA_AMX,
    FV_ISA_COUNT
} fv_isa;

/* Cheap, and safe on any thread. */
bool fv_isa_allowed(fv_isa isa);
/* The processor has it, whatever the cap. Asking about AMX also asks the kernel for its use. */
bool fv_isa_present(fv_isa isa);
/* FOVEA_CPU names exactly this level. */
bool fv_isa_requested(fv_isa isa);
/* Fails when FOVEA_CPU holds an unknown word. */
fovea_status fv_isa_check_cap(fovea_error *error);

const char *fv_cpu_name(void);

#endif
