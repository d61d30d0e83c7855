/* The kernel table of each buffer. They differ only with int8, which leaves some buffers in 16 bits. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"

static void log_products(const fv_cpu *cpu, const fovea_settings *settings) {
    int products = 0, wide = 0;
    for (const fv_step *step = cpu->plan->steps; step < cpu->plan->steps + cpu->plan->step_count; step++)
        if (step->kind == FV_STEP_LINEAR || step->kind == FV_STEP_ATTENTION) {
            products++;
            wide += cpu->formats[step->input] == cpu->kernels;
        }
    fv_log(settings, FOVEA_LOG_INFO, "int8: %d of %d layers stay in 16 bits", wide, products);
}

fovea_status fv_cpu_choose_formats(fv_cpu *cpu, const fovea_settings *settings, fovea_error *error) {
    const int count = cpu->plan->buffer_count;
    for (int i = 0; i < count; i++)
        cpu->formats[i] = cpu->kernels;
    if (settings->precision != FOVEA_PRECISION_INT8)
        return FOVEA_OK;
    const fv_kernels *bytes = fv_select_kernels(FOVEA_PRECISION_INT8);
    if (bytes == cpu->kernels) {
        fv_log(settings, FOVEA_LOG_INFO, "int8 runs as auto: no int8 kernels here are faster than %s",
               bytes->name);
        return FOVEA_OK;
    }
    bool *in_bytes = calloc((size_t)count, sizeof *in_bytes);
    if (!in_bytes)
        return FV_NO_MEMORY(error, "the CPU backend");
    const fovea_status status = fv_cpu_find_byte_buffers(cpu->plan, cpu->pool, in_bytes, error);
    for (int i = 0; i < count; i++)
        if (in_bytes[i])
            cpu->formats[i] = bytes;
    free(in_bytes);
    cpu->runner.info.kernels = bytes->name;
    if (status == FOVEA_OK)
        log_products(cpu, settings);
    return status;
}
