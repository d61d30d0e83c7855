#include "backend/cpu/kernels/vector_avx2.h"

#include "backend/cpu/kernels/format_int8.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(avxvnni, int8, FV_ISA_AVXVNNI);
