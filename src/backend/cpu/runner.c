#include <stdlib.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/clock.h"

#define CACHE_LINE 64

static size_t float_bytes(const fv_cpu *cpu, const fv_buffer *buffer) {
    return (size_t)cpu->job->rows[buffer->space] * buffer->width * sizeof(float);
}

static bool make_room(fv_cpu *cpu) {
    if (!fv_cpu_cut_row_blocks(cpu))
        return false;
    size_t attended = 0;
    for (int i = 0; i < cpu->plan->buffer_count; i++) {
        const fv_buffer *buffer = &cpu->plan->buffers[i];
        const size_t bytes = buffer->kind == FV_BUFFER_FLOAT     ? float_bytes(cpu, buffer)
                             : buffer->kind == FV_BUFFER_OPERAND ? fv_cpu_operand_bytes(cpu, i)
                                                                 : fv_cpu_heads_bytes(cpu, i);
        cpu->slots[i].bytes = fv_round_up(bytes, CACHE_LINE);
        if (buffer->kind == FV_BUFFER_HEADS)
            attended = FV_MAX(attended, float_bytes(cpu, buffer) / 3);
    }
    return fv_scratch_reserve(&cpu->arena, fv_arena_place(cpu->plan, cpu->slots)) &&
           fv_scratch_reserve(&cpu->attended, attended);
}

static void run_step(const fv_cpu *cpu, const fv_step *step) {
    const fv_buffer *buffers = cpu->plan->buffers;
    fv_cpu_step work = {cpu, step, step->input == FV_NO_BUFFER ? NULL : &buffers[step->input],
                        &buffers[step->output], cpu->job->rows[buffers[step->output].space]};
    if (step->kind == FV_STEP_LINEAR)
        fv_cpu_run_linear(&work);
    else if (step->kind == FV_STEP_ATTENTION)
        fv_cpu_run_attention(&work);
    else
        fv_cpu_run_rows(&work);
}

static fovea_status run(fv_runner *runner, const fv_job *job, const uint8_t *canvas, const float **rows,
                        double *step_milliseconds, fovea_error *error) {
    fv_cpu *cpu = (fv_cpu *)runner;
    cpu->job = job;
    cpu->canvas = canvas;
    if (!make_room(cpu))
        return FV_NO_MEMORY(error, "the picture's activations");
    for (int i = 0; i < cpu->plan->step_count; i++) {
        const double start = fv_milliseconds();
        run_step(cpu, &cpu->plan->steps[i]);
        if (step_milliseconds)
            step_milliseconds[i] = fv_milliseconds() - start;
    }
    *rows = fv_cpu_data(cpu, cpu->plan->result);
    return FOVEA_OK;
}

static void close_cpu(fv_runner *runner) {
    fv_cpu *cpu = (fv_cpu *)runner;
    for (size_t i = 0; i < FV_COUNT(cpu->row_blocks); i++)
        fv_scratch_free(&cpu->row_blocks[i].memory);
    fv_scratch_free(&cpu->attended);
    fv_scratch_free(&cpu->arena);
    free(cpu->slots);
    free((void *)cpu->formats);
    free(cpu->thread_memory);
    free(cpu->weight_offsets);
    free(cpu->weights);
    free(cpu);
}

static bool has_small_cache(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    return sysconf(_SC_LEVEL2_CACHE_SIZE) < (long)FV_MIB;
#else
    return true;
#endif
}

fovea_status fv_cpu_open(const fv_plan *plan, const fovea_settings *settings, fv_pool *pool,
                         fv_runner **opened, fovea_error *error) {
    const fv_kernels *kernels = fv_select_kernels(
        settings->precision == FOVEA_PRECISION_INT8 ? FOVEA_PRECISION_AUTO : settings->precision);
    fv_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return FV_NO_MEMORY(error, "the CPU backend");
    *cpu = (fv_cpu){
        .runner = {.run = run,
                   .close = close_cpu,
                   .info = {.backend = FOVEA_BACKEND_CPU, .device = fv_cpu_name(), .kernels = kernels->name}},
        .plan = plan,
        .kernels = kernels,
        .pool = pool,
        .small_cache = has_small_cache(),
        .thread_bytes = FV_LINEAR_THREAD_BYTES,
    };
    for (int i = 0; i < plan->buffer_count; i++)
        cpu->thread_bytes =
            FV_MAX(cpu->thread_bytes, fv_round_up(plan->buffers[i].width * sizeof(float), CACHE_LINE));
    cpu->thread_memory = fv_alloc_aligned(cpu->thread_bytes * fv_pool_threads(pool));
    cpu->slots = fv_alloc_aligned(plan->buffer_count * sizeof *cpu->slots);
    cpu->weight_offsets = fv_alloc_aligned(plan->step_count * sizeof *cpu->weight_offsets);
    cpu->formats = (const fv_kernels **)fv_alloc_aligned(plan->buffer_count * sizeof(const fv_kernels *));
    fovea_status status = cpu->thread_memory && cpu->slots && cpu->weight_offsets && cpu->formats
                              ? fv_cpu_choose_formats(cpu, settings, error)
                              : FV_NO_MEMORY(error, "the CPU backend");
    if (status == FOVEA_OK)
        status = fv_cpu_pack_weights(cpu, error);
    if (status == FOVEA_OK)
        *opened = &cpu->runner;
    else
        close_cpu(&cpu->runner);
    return status;
}
