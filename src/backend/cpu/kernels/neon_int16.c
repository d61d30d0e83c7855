#include "backend/cpu/kernels/vector_neon.h"

#include "backend/cpu/kernels/format_int16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(neon, int16, FV_ISA_NEON);
