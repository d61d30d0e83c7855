#include "backend/cpu/kernels/vector_scalar.h"

#include "backend/cpu/kernels/format_f32.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(scalar, f32, FV_ISA_SCALAR);
