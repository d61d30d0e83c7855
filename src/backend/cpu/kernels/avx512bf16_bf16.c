#include "backend/cpu/kernels/vector_avx512.h"

#include "backend/cpu/kernels/format_bf16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx512bf16, bf16, FV_ISA_AVX512BF16);
