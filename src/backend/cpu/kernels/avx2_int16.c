#include "backend/cpu/kernels/vector_avx2.h"

#include "backend/cpu/kernels/format_int16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx2, int16, FV_ISA_AVX2);
