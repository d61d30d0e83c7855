#include "backend/cpu/kernels/vector_scalar.h"

#include "backend/cpu/kernels/format_int16.h"
#include "backend/cpu/kernels/table.h"

DEFINE_KERNELS(scalar, int16, FV_ISA_SCALAR);
