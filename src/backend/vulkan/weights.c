/* Matrices from their file to the order, padding and precision that the shaders read. */
#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/engine.h"
#include "backend/vulkan/narrow.h"
#include "backend/vulkan/range.h"
#include "base/memory.h"

/* Stored rows in a task: whole blocks of tier 3. */
#define TASK_ROWS FV_VK_GRAIN

/* Values that meet after the product become neighbours: a rotary pair, or a gate and its value. */
static int source_row(const fv_vk_engine *engine, const fv_step *step, int row) {
    const fv_buffer *output = &engine->plan->buffers[step->output];
    const int rows = step->linear.weights.rows;
    if (step->linear.gated)
        return row < rows ? row / 2 + row % 2 * (rows / 2) : -1;
    if (output->kind != FV_BUFFER_HEADS)
        return row < rows ? row : -1;
    const int size = output->head_size, padded = fv_vk_chunks(size) * FV_VK_CHUNK;
    const int start = row / padded * size, inside = row % padded;
    if (start >= rows || inside >= size)
        return -1;
    const bool turns = step->linear.rotary && start < rows / 3 * 2;
    return start + (turns ? inside / 2 + inside % 2 * (size / 2) : inside);
}

typedef struct packing {
    const fv_vk_engine *engine;
    const fv_vk_group *group;
    fv_vk_row_facts **rows;
    unsigned char *to;
    float *memory; /* for each thread: TASK_ROWS + 2 rows */
    size_t max_depth;
} packing;

/* Reads the rows into `values` by runs of neighbours in the file; `places` says where each one went. */
static fovea_status read_rows(const fv_matrix *matrix, const fv_vk_row_facts *rows, float *values,
                              int places[TASK_ROWS], fovea_error *error) {
    int count = 0;
    for (int next = 0;;) {
        int first = matrix->rows, length = 0;
        for (int i = 0; i < TASK_ROWS; i++)
            if (rows[i].source >= next && rows[i].source < first)
                first = rows[i].source;
        for (bool grew = true; grew;) {
            grew = false;
            for (int i = 0; i < TASK_ROWS; i++)
                if (rows[i].source == first + length) {
                    places[i] = count + length++;
                    grew = true;
                }
        }
        if (length == 0)
            return FOVEA_OK;
        FV_TRY(fv_matrix_read(matrix, first, length, values + (size_t)count * matrix->columns, error));
        count += length;
        next = first + length;
    }
}

/* A row in the padded columns of the operand that it meets. */
static const float *padded_row(const float *row, int columns, const fv_vk_columns *input, float *room) {
    const size_t depth = (size_t)input->chunks * FV_VK_CHUNK;
    if (row && (size_t)columns == depth)
        return row;
    memset(room, 0, depth * sizeof *room);
    for (size_t run = 0; row && run < (size_t)(columns / input->run); run++)
        memcpy(room + run * input->run_chunks * FV_VK_CHUNK, row + run * input->run,
               input->run * sizeof *room);
    return room;
}

/* [slab, row, slab_chunks] */
static void store_by_slabs(const unsigned char *row, size_t index, const fv_vk_step_layout *own,
                           size_t value_bytes, size_t slab_chunks, unsigned char *to) {
    const size_t piece = slab_chunks * FV_VK_CHUNK * value_bytes;
    for (size_t slab = 0; slab * piece < own->depth * value_bytes; slab++)
        memcpy(to + (slab * own->weight_rows + index) * piece, row + slab * piece, piece);
}

/* [slab, block of 64 rows, half of the depth, matrix, lane] quads. Lane 4g + t of matrix c holds rows 8g + 2c
 * and 8g + 2c + 1 in turn, at the four depths from 8t + 4 * half. */
static void store_by_lanes(const unsigned char *row, size_t index, const fv_vk_step_layout *own,
                           unsigned char *to) {
    const size_t word = sizeof(uint32_t), g = index % 64 / 8, matrix = index % 8 / 2;
    to += (index / 64 * 1024 + (matrix * 32 + 4 * g) * 4 + index % 2) * word;
    for (int slab = 0; slab < own->depth / 32;
         slab++, row += 16 * word, to += (size_t)own->weight_rows * 16 * word)
        for (size_t i = 0; i < 16; i++)
            memcpy(to + (i / 2 % 2 * 512 + i / 4 * 4 + i % 2 * 2) * word, row + i * word, word);
}

static fovea_status pack_rows(const packing *work, int index, int first, float *memory, fovea_error *error) {
    const fv_vk_engine *engine = work->engine;
    const fv_step *step = &engine->plan->steps[index];
    const fv_vk_step_layout *own = &engine->layout.steps[index];
    const fv_narrower *narrower = fv_best_narrower();
    const int columns = step->linear.weights.columns;
    fv_vk_row_facts *rows = work->rows[index] + first;
    for (int i = 0; i < TASK_ROWS; i++)
        rows[i].source = source_row(engine, step, first + i);
    int places[TASK_ROWS] = {0};
    FV_TRY(read_rows(&step->linear.weights, rows, memory, places, error));

    float *room = memory + TASK_ROWS * work->max_depth;
    void *halves = room + work->max_depth;
    unsigned char *to = work->to + own->weights.offset;
    for (int i = 0; i < TASK_ROWS; i++) {
        const float *read = rows[i].source < 0 ? NULL : memory + (size_t)places[i] * columns;
        const float *values = padded_row(read, columns, &engine->layout.columns[step->input], room);
        const void *stored = values;
        rows[i].norm = narrower->norm(values, (size_t)own->depth);
        rows[i].unit = 1;
        if (engine->layout.value_bytes == 2) {
            rows[i].unit = 1 / fv_vk_factor_for(rows[i].norm);
            narrower->narrow(values, (size_t)own->depth, 1 / rows[i].unit, halves);
            stored = halves;
        }
        if (engine->tuning.tier == 3)
            store_by_lanes(stored, (size_t)first + i, own, to);
        else
            store_by_slabs(stored, (size_t)first + i, own, engine->layout.value_bytes,
                           engine->tuning.linear[0].constants.slab_chunks, to);
    }
    return FOVEA_OK;
}

static size_t thread_floats(const packing *work) {
    return (TASK_ROWS + 2) * work->max_depth;
}

static fovea_status pack_task(void *context, size_t task, int thread, fovea_error *error) {
    const packing *work = context;
    const fv_vk_step_layout *steps = work->engine->layout.steps;
    int step = work->group->first_step, first = (int)task * TASK_ROWS;
    for (; first >= steps[step].weight_rows; step++)
        first -= steps[step].weight_rows;
    return pack_rows(work, step, first, work->memory + thread * thread_floats(work), error);
}

static fovea_status pack_group(packing *work, fv_pool *pool, fovea_error *error) {
    size_t rows = 0;
    for (int step = work->group->first_step; step < work->group->end_step; step++) {
        const size_t own = (size_t)work->engine->layout.steps[step].weight_rows;
        if (own && !(work->rows[step] = malloc(own * sizeof **work->rows)))
            return FV_NO_MEMORY(error, "the weights' scales");
        rows += own;
    }
    return fv_pool_try(pool, rows / TASK_ROWS, pack_task, work, error);
}

/* Resident groups pass through two staging buffers in turn, so the host never holds a second copy. */
static fovea_status pack_groups(fv_vk_engine *engine, packing *work, fv_vk_buffer staging[2], fv_pool *pool,
                                fovea_error *error) {
    fv_vk_device *device = &engine->device;
    for (int index = 0, sent = 0; index < engine->layout.group_count; index++) {
        work->group = &engine->layout.groups[index];
        fv_vk_buffer *own = &engine->groups[index],
                     *host = work->group->streamed ? own : &staging[sent++ % 2];
        FV_TRY(fv_vk_allocate(device, work->group->streamed ? FV_VK_ON_HOST : FV_VK_ON_DEVICE,
                              work->group->bytes, own, error));
        if (!host->handle)
            FV_TRY(fv_vk_allocate(device, FV_VK_ON_HOST, engine->layout.largest_group, host, error));
        else if (host != own)
            FV_TRY(fv_vk_wait(device, &device->transfer, device->transfer.submitted - 1, error));
        work->to = host->mapped;
        FV_TRY(pack_group(work, pool, error));
        if (host != own)
            FV_TRY(fv_vk_send(device, host, own, work->group->bytes - FV_VK_SLACK, 0, error));
    }
    return fv_vk_wait(device, &device->transfer, device->transfer.submitted, error);
}

fovea_status fv_vk_load_weights(fv_vk_engine *engine, fv_pool *pool, fv_vk_row_facts **rows,
                                fovea_error *error) {
    packing work = {.engine = engine, .rows = rows};
    for (int step = 0; step < engine->plan->step_count; step++)
        work.max_depth = FV_MAX(work.max_depth, (size_t)engine->layout.steps[step].depth);
    work.memory = fv_alloc_aligned(fv_pool_threads(pool) * thread_floats(&work) * sizeof(float));
    if (!work.memory)
        return FV_NO_MEMORY(error, "packing the weights");
    fv_vk_buffer staging[2] = {{0}};
    const fovea_status status = pack_groups(engine, &work, staging, pool, error);
    if (status != FOVEA_OK)
        fv_vk_drain(&engine->device);
    fv_vk_free(&engine->device, &staging[0]);
    fv_vk_free(&engine->device, &staging[1]);
    free(work.memory);
    return status;
}
