#include "backend/cpu/kernels/vector_neon.h"

#include "backend/cpu/kernels/format_f32.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(neon, f32, FV_ISA_NEON);
