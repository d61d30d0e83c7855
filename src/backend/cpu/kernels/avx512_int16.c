#include "backend/cpu/kernels/vector_avx512.h"

#include "backend/cpu/kernels/format_int16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx512, int16, FV_ISA_AVX512);
