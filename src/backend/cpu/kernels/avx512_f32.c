#include "backend/cpu/kernels/vector_avx512.h"

#include "backend/cpu/kernels/format_f32.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx512, f32, FV_ISA_AVX512);
