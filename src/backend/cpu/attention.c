/* Heads, packed block by block as their linear step finishes, and the attention over them. */
#include <math.h>

#include "backend/cpu/cpu.h"

#define LOG2_E 1.44269504f

bool fv_cpu_cut_row_blocks(fv_cpu *cpu) {
    const fv_job *job = cpu->job;
    const size_t most = (size_t)job->rows[FV_SPACE_PATCHES] / FV_ROW_BLOCK + job->segment_count;
    if (!fv_scratch_reserve(&cpu->row_blocks, most * sizeof(fv_row_block)))
        return false;
    fv_row_block *blocks = cpu->row_blocks.data;
    int count = 0, longest = 0;
    for (const fv_segment *segment = job->segments; segment < job->segments + job->segment_count; segment++) {
        const int first = count, end = first + (int)fv_ceil_div(segment->rows, FV_ROW_BLOCK);
        for (int done = 0; done < segment->rows; done += FV_ROW_BLOCK)
            blocks[count++] = (fv_row_block){segment->first_row + done,
                                             FV_MIN(FV_ROW_BLOCK, segment->rows - done), first, end};
        longest = FV_MAX(longest, blocks[first].rows);
    }
    cpu->row_block_count = count;
    cpu->row_block_capacity = (int)fv_round_up(longest, FV_ROW_GRAIN);
    return true;
}

/* Where the parts of one fv_head_block start, in words. Each has slack for the kernels' last vector. */
typedef struct head_layout {
    size_t keys, key_units, values, value_units, end;
} head_layout;

static head_layout layout_of(const fv_cpu *cpu, int buffer) {
    const fv_kernels *kernels = cpu->formats[buffer];
    const int head_size = cpu->plan->buffers[buffer].head_size;
    const size_t rows = (size_t)cpu->row_block_capacity, steps = (size_t)fv_steps_of(kernels, head_size),
                 slack = 16;
    head_layout at = {.keys = rows * fv_column_words(kernels, head_size)};
    at.key_units = at.keys + rows * steps + slack;
    at.values = at.key_units + rows;
    at.value_units = at.values + (size_t)fv_steps_of(kernels, (int)rows) * fv_sum_rows(head_size) + slack;
    at.end = at.value_units + fv_round_up(head_size, slack) + slack;
    return at;
}

static int head_count(const fv_buffer *buffer) {
    return buffer->width / 3 / buffer->head_size;
}

size_t fv_cpu_heads_bytes(const fv_cpu *cpu, int buffer) {
    return layout_of(cpu, buffer).end * head_count(&cpu->plan->buffers[buffer]) * cpu->row_block_count *
           sizeof(fv_word);
}

static const fv_row_block *row_block(const fv_cpu *cpu, int block) {
    return (const fv_row_block *)cpu->row_blocks.data + block;
}

static fv_head_block head_block(const fv_cpu *cpu, int buffer, int head, int block) {
    const head_layout at = layout_of(cpu, buffer);
    fv_word *start =
        (fv_word *)fv_cpu_data(cpu, buffer) + ((size_t)head * cpu->row_block_count + block) * at.end;
    return (fv_head_block){start,
                           start + at.keys,
                           (float *)(start + at.key_units),
                           start + at.values,
                           (float *)(start + at.value_units),
                           row_block(cpu, block)->rows};
}

typedef enum head_part { QUERIES, KEYS, VALUES } head_part;

static void pack_head(const fv_cpu_step *work, int block, int column, float *tile) {
    const fv_cpu *cpu = work->cpu;
    const fv_kernels *kernels = cpu->formats[work->step->output];
    const int size = work->output->head_size, section = work->output->width / 3;
    const head_part part = (head_part)(column / section);
    const fv_head_block packed = head_block(cpu, work->step->output, column % section / size, block);

    const bool turns = work->step->linear.rotary && part != VALUES;
    const float factor = part == QUERIES ? LOG2_E / sqrtf((float)size) : 1;
    for (size_t row = 0; row < (size_t)packed.rows; row++) {
        const float *angles =
            turns ? cpu->job->rotary + (row_block(cpu, block)->first_row + row) * size : NULL;
        kernels->turn(tile + row * FV_TILE_STRIDE, work->step->linear.bias + column, angles, size, factor);
    }
    if (part == VALUES)
        kernels->pack_values(tile, FV_TILE_STRIDE, size, &packed);
    if (part == KEYS)
        kernels->pack_keys(tile, FV_TILE_STRIDE, size, &packed);
    for (int row = 0; part == QUERIES && row < packed.rows; row += kernels->panel_width)
        kernels->pack_panel(tile + (size_t)row * FV_TILE_STRIDE, FV_TILE_STRIDE,
                            FV_MIN(kernels->panel_width, packed.rows - row), size,
                            packed.queries + row * fv_column_words(kernels, size));
}

void fv_cpu_pack_heads(const fv_cpu_step *work, int block, int first_column, int columns, float *tile) {
    for (int done = 0; done < columns; done += work->output->head_size)
        pack_head(work, block, first_column + done, tile + done);
}

static void attend_block(void *context, size_t index, int thread) {
    const fv_cpu_step *work = context;
    const fv_cpu *cpu = work->cpu;
    const int head = (int)(index / cpu->row_block_count), block = (int)(index % cpu->row_block_count);
    const fv_kernels *kernels = cpu->formats[work->step->input];
    const int size = work->input->head_size, panel_width = kernels->panel_width;
    const fv_row_block *own = row_block(cpu, block);
    const fv_head_block queries = head_block(cpu, work->step->input, head, block);
    fv_softmax *softmax = fv_cpu_thread_memory(cpu, thread);
    for (int other = own->segment_first; other < own->segment_end; other++) {
        const fv_head_block keys = head_block(cpu, work->step->input, head, other);
        kernels->attend(&queries, &keys, size, other == own->segment_first, softmax);
    }
    for (int query = 0; query < own->rows; query++) {
        const int lane = query % panel_width;
        const float *sums = softmax->sums + (query - lane) * fv_sum_rows(size) + lane;
        float *out = (float *)cpu->attended.data + (size_t)(own->first_row + query) * work->output->width +
                     (size_t)head * size;
        const float factor = 1 / softmax->total[query];
        for (size_t i = 0; i < (size_t)size; i++)
            out[i] = sums[i * panel_width] * factor;
    }
}

void fv_cpu_run_attention(fv_cpu_step *work) {
    _Static_assert(sizeof(fv_softmax) + sizeof(float) * FV_ROW_BLOCK * FV_MAX_HEAD_SIZE <=
                       FV_LINEAR_THREAD_BYTES,
                   "the softmax lives in a thread's tile memory");
    fv_pool_run(work->cpu->pool, (size_t)head_count(work->input) * work->cpu->row_block_count, attend_block,
                work);
    fv_cpu_run_rows(work);
}
