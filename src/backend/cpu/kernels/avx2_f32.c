#include "backend/cpu/kernels/vector_avx2.h"

#include "backend/cpu/kernels/format_f32.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx2, f32, FV_ISA_AVX2);
