/* Building a plan, reading its weights, and placing its buffers. */
#include "plan/plan.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "plan/arena.h"
#include "plan/matrix.h"

/* ---- Building ---- */

int fv_plan_add_buffer(fv_plan *plan, fv_buffer buffer) {
    fv_buffer *grown = realloc(plan->buffers, ((size_t)plan->buffer_count + 1) * sizeof *grown);
    if (!grown)
        return FV_NO_BUFFER;
    plan->buffers = grown;
    grown[plan->buffer_count] = buffer;
    return plan->buffer_count++;
}

bool fv_plan_add_step(fv_plan *plan, const fv_step *step) {
    fv_step *grown = realloc(plan->steps, ((size_t)plan->step_count + 1) * sizeof *grown);
    if (!grown)
        return false;
    plan->steps = grown;
    grown[plan->step_count++] = *step;
    return true;
}

static void *add_constant(fv_plan *plan, size_t count, size_t size) {
    void **grown = realloc((void *)plan->constants, ((size_t)plan->constant_count + 1) * sizeof *grown);
    if (!grown)
        return NULL;
    plan->constants = grown;
    return grown[plan->constant_count++] = calloc(count, size);
}

float *fv_plan_add_constant(fv_plan *plan, size_t count) {
    return add_constant(plan, count, sizeof(float));
}

int *fv_plan_add_indexes(fv_plan *plan, size_t count) {
    return add_constant(plan, count, sizeof(int));
}

/* Whether the next step makes an operand by a norm over the whole rows of this step's output. */
static bool next_norms_whole_rows(const fv_plan *plan, int index) {
    const fv_step *step = &plan->steps[index], *norm = step + 1;
    if (index + 1 == plan->step_count || norm->kind != FV_STEP_NORM || norm->input != step->output)
        return false;
    const fv_buffer *output = &plan->buffers[norm->output];
    const int width = plan->buffers[step->output].width;
    return output->kind == FV_BUFFER_OPERAND && output->width == width && norm->norm.span == width;
}

bool fv_plan_norm_follows(const fv_plan *plan, int index) {
    const fv_step *step = &plan->steps[index];
    return step->kind == FV_STEP_LINEAR && !step->for_pairs && next_norms_whole_rows(plan, index) &&
           fv_norm_is_plain(&step[1].norm) && step->linear.weights.rows == plan->buffers[step->output].width;
}

bool fv_plan_norms_twice(const fv_plan *plan, int index) {
    const fv_step *step = &plan->steps[index];
    return step->kind == FV_STEP_NORM && next_norms_whole_rows(plan, index) &&
           step->norm.span == plan->buffers[step->output].width;
}

int fv_plan_frames(const fv_plan *plan) {
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].for_pairs)
            return 2;
    return 1;
}

void fv_plan_free(fv_plan *plan) {
    for (int i = 0; i < plan->constant_count; i++)
        free(plan->constants[i]);
    free((void *)plan->constants);
    free(plan->buffers);
    free(plan->steps);
    *plan = (fv_plan){0};
}

/* ---- Weights ---- */

static fovea_status read_stored(const fv_matrix *matrix, int first_row, int rows, float *values,
                                fovea_error *error) {
    const size_t columns = (size_t)matrix->columns;
    if (matrix->values) {
        memcpy(values, matrix->values + first_row * columns, rows * columns * sizeof *values);
        return FOVEA_OK;
    }
    const int part_rows = matrix->rows / matrix->part_count;
    for (int done = 0; done < rows;) {
        const int part = (first_row + done) / part_rows, row = (first_row + done) % part_rows;
        const int count = FV_MIN(rows - done, part_rows - row);
        FV_TRY(fv_tensor_read(matrix->parts[part], row * columns, count * columns, values + done * columns,
                              error));
        done += count;
    }
    return FOVEA_OK;
}

static fovea_status permute_columns(const fv_matrix *matrix, int rows, float *values, fovea_error *error) {
    const size_t columns = (size_t)matrix->columns;
    float *stored = malloc(columns * sizeof *stored);
    if (!stored)
        return FV_NO_MEMORY(error, "packing the weights");
    for (float *row = values; row < values + rows * columns; row += columns) {
        memcpy(stored, row, columns * sizeof *stored);
        for (size_t column = 0; column < columns; column++)
            row[column] = stored[matrix->stored_columns[column]];
    }
    free(stored);
    return FOVEA_OK;
}

fovea_status fv_matrix_read(const fv_matrix *matrix, int first_row, int rows, float *values,
                            fovea_error *error) {
    const int *stored = matrix->stored_rows;
    for (int done = 0, run; done < rows; done += run) {
        const int row = first_row + done;
        for (run = stored ? 1 : rows; done + run < rows && stored[row + run] == stored[row] + run;)
            run++;
        FV_TRY(read_stored(matrix, stored ? stored[row] : row, run, values + (size_t)done * matrix->columns,
                           error));
    }
    return matrix->stored_columns ? permute_columns(matrix, rows, values, error) : FOVEA_OK;
}

/* ---- The buffer planner ---- */

#define UNPLACED SIZE_MAX

void fv_arena_find_lifetimes(const fv_plan *plan, fv_slot *slots) {
    for (int i = 0; i < plan->buffer_count; i++)
        slots[i] = (fv_slot){.bytes = slots[i].bytes, .offset = UNPLACED, .first_step = plan->step_count};
    for (int i = 0; i < plan->step_count; i++) {
        const fv_step *step = &plan->steps[i];
        slots[step->output].first_step = FV_MIN(slots[step->output].first_step, i);
        slots[step->output].last_step = i;
        if (step->input != FV_NO_BUFFER)
            slots[step->input].last_step = i;
    }
    slots[plan->result].last_step = plan->step_count;
}

static size_t lowest_free_offset(const fv_slot *slots, int count, const fv_slot *slot) {
    size_t offset = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (const fv_slot *other = slots; other < slots + count; other++)
            if (other->offset != UNPLACED && other->first_step <= slot->last_step &&
                slot->first_step <= other->last_step && other->offset < offset + slot->bytes &&
                offset < other->offset + other->bytes) {
                offset = other->offset + other->bytes;
                moved = true;
            }
    }
    return offset;
}

size_t fv_arena_pack(const fv_plan *plan, fv_slot *slots) {
    size_t size = 0;
    for (int placed = 0; placed < plan->buffer_count; placed++) {
        fv_slot *largest = NULL; /* large first, so that the small ones fill the gaps */
        for (fv_slot *slot = slots; slot < slots + plan->buffer_count; slot++)
            if (slot->offset == UNPLACED && (!largest || slot->bytes > largest->bytes))
                largest = slot;
        if (!largest)
            break;
        largest->offset = lowest_free_offset(slots, plan->buffer_count, largest);
        size = FV_MAX(size, largest->offset + largest->bytes);
    }
    return size;
}

size_t fv_arena_place(const fv_plan *plan, fv_slot *slots) {
    fv_arena_find_lifetimes(plan, slots);
    return fv_arena_pack(plan, slots);
}
