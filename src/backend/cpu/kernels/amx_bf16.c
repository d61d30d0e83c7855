#define WITH_AMX
#include "backend/cpu/kernels/vector_avx512.h"

#include "backend/cpu/kernels/format_bf16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(amx, bf16, FV_ISA_AMX);
