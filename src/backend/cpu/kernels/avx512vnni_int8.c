#include "backend/cpu/kernels/vector_avx512.h"

#include "backend/cpu/kernels/format_int8.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avx512vnni, int8, FV_ISA_AVX512VNNI);
