/* A plan's memory on a GPU: where each buffer lies, and which weights stay on the device. */
#include "backend/gpu/layout.h"

#include <stdlib.h>

#include "plan/job.h"

/* ---- Buffers, weights and the job ---- */

/* The largest offset alignment that Vulkan allows a device to ask for. */
#define OFFSET_ALIGNMENT 256

static fv_gpu_range append(size_t *end, size_t bytes) {
    const fv_gpu_range range = {.offset = *end, .bytes = fv_round_up(bytes, OFFSET_ALIGNMENT)};
    *end += range.bytes;
    return range;
}

static fv_gpu_columns columns_of(const fv_plan *plan, const fv_step *step) {
    const fv_buffer *output = &plan->buffers[step->output];
    int run = output->width;
    if (output->kind == FV_BUFFER_HEADS)
        run = output->head_size;
    else if (step->kind == FV_STEP_ATTENTION)
        run = plan->buffers[step->input].head_size;
    else if (step->kind == FV_STEP_NORM)
        run = step->norm.span;
    fv_gpu_columns columns = {
        .run = run, .run_chunks = fv_gpu_chunks(run), .chunks = output->width / run * fv_gpu_chunks(run)};
    if (output->kind == FV_BUFFER_OPERAND)
        columns.chunks = (int)fv_round_up(columns.chunks, FV_GPU_ALIGNMENT / FV_GPU_CHUNK);
    return columns;
}

/* The hidden rows of a sliced feed-forward are the only buffer that holds just one slice. */
static void size_buffers(const fv_plan *plan, fv_gpu_layout *layout) {
    for (int step = 0; step < plan->step_count; step++) {
        const int i = plan->steps[step].output;
        const fv_buffer *buffer = &plan->buffers[i];
        const size_t rows =
            layout->steps[step].is_sliced ? layout->slice_rows : plan->max_rows[buffer->space];
        const size_t packed = fv_round_up(rows, FV_GPU_ROW_ALIGNMENT) * layout->columns[i].chunks *
                              FV_GPU_CHUNK * layout->value_bytes;
        layout->slots[i].bytes = fv_round_up(
            buffer->kind == FV_BUFFER_FLOAT ? rows * buffer->width * sizeof(float) : packed + FV_GPU_SLACK,
            OFFSET_ALIGNMENT);
    }
}

/* Two steps that take turns are both under way from the start of the first to the end of the second. */
static void place_buffers(const fv_plan *plan, fv_gpu_layout *layout) {
    size_buffers(plan, layout);
    fv_arena_find_lifetimes(plan, layout->slots);
    /* A fused norm writes while the step before still reads its own input. */
    for (int i = 0; i + 1 < plan->step_count; i++)
        if (fv_plan_norm_follows(plan, i) || fv_plan_norms_twice(plan, i)) {
            fv_slot *normed = &layout->slots[plan->steps[i + 1].output];
            normed->first_step = FV_MIN(normed->first_step, i);
        }
    for (fv_slot *slot = layout->slots; slot < layout->slots + plan->buffer_count; slot++) {
        if (slot->first_step > 0 && layout->steps[slot->first_step - 1].is_sliced)
            slot->first_step--;
        if (slot->last_step < plan->step_count && layout->steps[slot->last_step].is_sliced)
            slot->last_step++;
    }
    layout->arena_bytes = fv_arena_pack(plan, layout->slots);
}

static void place_moments(const fv_plan *plan, fv_gpu_layout *layout) {
    size_t most = 0;
    for (int i = 0; i < plan->step_count; i++) {
        const fv_buffer *output = &plan->buffers[plan->steps[i].output];
        if (fv_plan_norm_follows(plan, i))
            most = FV_MAX(most, fv_round_up(plan->max_rows[output->space], FV_GPU_ROW_ALIGNMENT) *
                                    fv_ceil_div(output->width, FV_GPU_MOMENT_COLUMNS));
    }
    layout->moments = append(&layout->arena_bytes, most * 2 * sizeof(float));
}

static void size_weights(const fv_plan *plan, const fv_step *step, fv_gpu_layout *layout,
                         fv_gpu_step_layout *own) {
    const int chunks =
        plan->buffers[step->output].kind == FV_BUFFER_FLOAT ? 0 : layout->columns[step->output].chunks;
    own->columns = chunks ? chunks * FV_GPU_CHUNK * (step->linear.gated ? 2 : 1) : step->linear.weights.rows;
    own->weight_rows = (int)fv_round_up(own->columns, FV_GPU_ALIGNMENT);
    own->depth = layout->columns[step->input].chunks * FV_GPU_CHUNK;
    own->weight_bytes = layout->columns[step->input].in_bytes ? 1 : layout->value_bytes;
    own->weights.bytes = (size_t)own->weight_rows * own->depth * own->weight_bytes;
}

static size_t constant_floats(const fv_plan *plan, const fv_step *step, const fv_gpu_step_layout *own) {
    switch (step->kind) {
    case FV_STEP_GATHER:
        return step->gather.table_rows * fv_round_up(plan->buffers[step->output].width, FV_GPU_CHUNK);
    case FV_STEP_NORM: return 2 * fv_round_up(step->norm.span, FV_GPU_CHUNK);
    case FV_STEP_LINEAR: return 2 * (size_t)own->weight_rows;
    case FV_STEP_HEADS: return 3 * fv_round_up(plan->buffers[step->output].head_size, FV_GPU_CHUNK);
    case FV_STEP_MAP:
    case FV_STEP_PROBE: return (size_t)plan->buffers[step->output].width;
    case FV_STEP_PATCHES:
    case FV_STEP_POOL:
    case FV_STEP_ATTENTION: break;
    }
    return 0;
}

static void place_steps(const fv_plan *plan, fv_gpu_layout *layout) {
    for (int i = 0; i < plan->step_count; i++) {
        const fv_step *step = &plan->steps[i];
        if (step->kind == FV_STEP_LINEAR)
            size_weights(plan, step, layout, &layout->steps[i]);
        if (fv_step_rotates(step))
            layout->head_size = plan->buffers[step->output].head_size;
        layout->has_windows |= plan->buffers[step->output].windowed;
        layout->has_merged |= plan->buffers[step->output].space == FV_SPACE_MERGED;
        layout->maps |= fv_step_maps(step);
        if (step->kind == FV_STEP_GATHER)
            layout->tap_count = step->gather.taps;
        layout->steps[i].constants =
            append(&layout->constants_bytes, constant_floats(plan, step, &layout->steps[i]) * sizeof(float));
    }
    layout->constants_bytes += FV_GPU_SLACK;
}

/* The weights that must be on the device together with a step's own, those included. */
static size_t joint_bytes(const fv_gpu_step_layout *own) {
    return own->weights.bytes + (own->is_sliced ? own[1].weights.bytes : 0);
}

/* A group passes `most_bytes` only where a single step needs more. */
static void form_groups(const fv_plan *plan, fv_gpu_layout *layout, size_t most_bytes) {
    fv_gpu_group *group = NULL;
    layout->group_count = 0;
    layout->largest_group = 0;
    for (int i = 0; i < plan->step_count; i++) {
        fv_gpu_step_layout *own = &layout->steps[i];
        if (!group || (group->bytes > FV_GPU_SLACK && own->weights.bytes && !own[-1].is_sliced &&
                       group->bytes + joint_bytes(own) > most_bytes)) {
            group = &layout->groups[layout->group_count++];
            *group = (fv_gpu_group){.first_step = i, .bytes = FV_GPU_SLACK};
        }
        own->group = layout->group_count - 1;
        own->weights.offset = group->bytes - FV_GPU_SLACK;
        group->bytes += own->weights.bytes;
        group->end_step = i + 1;
        layout->largest_group = FV_MAX(layout->largest_group, group->bytes);
    }
}

static void place_job(const fv_plan *plan, fv_gpu_layout *layout) {
    const size_t rows = (size_t)plan->max_rows[FV_SPACE_PATCHES];
    size_t end = 0;
    layout->patches = append(&end, rows * sizeof(fv_patch));
    layout->taps = append(&end, rows * layout->tap_count * sizeof(fv_tap));
    layout->rotary = append(&end, rows * fv_round_up(layout->head_size, FV_GPU_CHUNK) * sizeof(float));
    layout->map = append(&end, layout->maps * FV_MAX(rows, (size_t)plan->max_rows[FV_SPACE_MAPPED]) *
                                   sizeof(fv_segment));
    layout->tiles[FV_SCOPE_SEGMENTS] = append(&end, rows * FV_GPU_QUAD_BYTES);
    layout->tiles[FV_SCOPE_WINDOWS] = append(&end, layout->has_windows * rows * FV_GPU_QUAD_BYTES);
    layout->tiles[FV_SCOPE_MERGED] = append(&end, layout->has_merged * rows * FV_GPU_QUAD_BYTES);
    layout->canvas = append(&end, 3 * plan->max_canvas_pixels);
}

/* ---- The feed-forward in slices of rows ---- */

/* Whole tiles of nearly every kernel. */
#define SLICE_ALIGNMENT 256
/* More would leave a large card's multiprocessors idle. */
#define MOST_SLICES 4

/* A product whose result is read by the next alone, which makes floats of it. Only the blocks' are worth
 * slicing: a projector has fewer rows and larger weights. */
static bool starts_feed_forward(const fv_plan *plan, int index) {
    const fv_step *up = &plan->steps[index], *down = up + 1, *end = plan->steps + plan->step_count;
    if (down == end || up->kind != FV_STEP_LINEAR || down->kind != FV_STEP_LINEAR ||
        down->input != up->output || plan->buffers[down->output].kind != FV_BUFFER_FLOAT ||
        plan->buffers[up->output].space != FV_SPACE_PATCHES)
        return false;
    for (const fv_step *other = plan->steps; other < end; other++)
        if (other != up && other != down && (other->input == up->output || other->output == up->output))
            return false;
    return true;
}

/* Places the buffers and forms the groups for slices of `slice_rows`, or with 0 for none. Groups are as large
 * as the largest that cannot be avoided, as drivers round each allocation up. */
static void arrange(fv_gpu_layout *layout, int slice_rows) {
    const fv_plan *plan = layout->plan;
    layout->slice_rows = slice_rows;
    for (int i = 0; i < plan->step_count; i++)
        layout->steps[i].is_sliced = slice_rows && starts_feed_forward(plan, i);
    place_buffers(plan, layout);
    place_moments(plan, layout);
    form_groups(plan, layout, 0);
    form_groups(plan, layout, layout->largest_group);
}

static int rows_of_step(const fv_gpu_layout *layout, const fv_job *job, int step) {
    return job->rows[layout->plan->buffers[layout->plan->steps[step].output].space];
}

static bool ends_sliced_pair(const fv_gpu_layout *layout, int step) {
    return step > 0 && layout->steps[step - 1].is_sliced;
}

bool fv_gpu_next_slice(const fv_gpu_layout *layout, const fv_job *job, const fv_gpu_group *group,
                       fv_gpu_slice *slice) {
    const int end_row = slice->first_row + slice->rows;
    if (slice->step < group->first_step)
        *slice = (fv_gpu_slice){.step = group->first_step};
    else if (layout->steps[slice->step].is_sliced)
        slice->step++;
    else if (end_row < rows_of_step(layout, job, slice->step))
        *slice = (fv_gpu_slice){.step = slice->step - 1, .first_row = end_row};
    else
        *slice = (fv_gpu_slice){.step = slice->step + 1};
    if (slice->step == group->end_step)
        return false;
    slice->rows = rows_of_step(layout, job, slice->step) - slice->first_row;
    if (layout->steps[slice->step].is_sliced || ends_sliced_pair(layout, slice->step))
        slice->rows = FV_MIN(slice->rows, layout->slice_rows);
    return true;
}

fv_gpu_view fv_gpu_view_of(const fv_gpu_layout *layout, const fv_job *job, fv_gpu_slice slice, int buffer) {
    const int up = slice.step - ends_sliced_pair(layout, slice.step);
    if (layout->steps[up].is_sliced && buffer == layout->plan->steps[up].output)
        return (fv_gpu_view){.rows = slice.rows};
    return (fv_gpu_view){slice.first_row, job->rows[layout->plan->buffers[buffer].space]};
}

/* ---- The whole layout, and what it needs ---- */

static size_t allocation(size_t bytes) {
    return fv_round_up(bytes, FV_GPU_PAGE);
}

static size_t fixed_need(const fv_gpu_layout *layout) {
    return allocation(layout->arena_bytes) + allocation(layout->constants_bytes) +
           allocation(fv_gpu_job_bytes(layout));
}

static size_t need_with_least_ring(const fv_gpu_layout *layout) {
    return fixed_need(layout) + allocation(layout->largest_group);
}

/* Slices make the arena smaller but the ring larger, as both matrices must be there for all of them. */
static void find_least_need(fv_gpu_layout *layout) {
    const int rows = layout->plan->max_rows[FV_SPACE_PATCHES];
    layout->least_need = need_with_least_ring(layout);
    for (int count = 2; count <= MOST_SLICES && rows > SLICE_ALIGNMENT; count++) {
        arrange(layout, (int)fv_round_up(fv_ceil_div(rows, count), SLICE_ALIGNMENT));
        if (need_with_least_ring(layout) < layout->least_need) {
            layout->least_need = need_with_least_ring(layout);
            layout->least_slice_rows = layout->slice_rows;
        }
    }
    if (layout->slice_rows)
        arrange(layout, 0);
}

fovea_status fv_gpu_lay_out(const fv_plan *plan, fovea_precision precision, fv_gpu_layout *layout,
                            fovea_error *error) {
    *layout = (fv_gpu_layout){
        .plan = plan,
        .value_bytes = precision == FOVEA_PRECISION_F32 ? 4 : 2,
        .columns = calloc(plan->buffer_count, sizeof *layout->columns),
        .slots = calloc(plan->buffer_count, sizeof *layout->slots),
        .steps = calloc(plan->step_count, sizeof *layout->steps),
        .groups = calloc(plan->step_count, sizeof *layout->groups),
    };
    if (!layout->columns || !layout->slots || !layout->steps || !layout->groups)
        return FV_NO_MEMORY(error, "the GPU's layout");
    for (int i = 0; i < plan->step_count; i++)
        layout->columns[plan->steps[i].output] = columns_of(plan, &plan->steps[i]);
    place_steps(plan, layout);
    place_job(plan, layout);
    arrange(layout, 0);
    find_least_need(layout);
    return FOVEA_OK;
}

void fv_gpu_use_bytes(fv_gpu_layout *layout, const bool *in_bytes) {
    for (int i = 0; i < layout->plan->buffer_count; i++)
        layout->has_bytes |= layout->columns[i].in_bytes = in_bytes[i];
    layout->constants_bytes = 0;
    layout->least_slice_rows = 0;
    place_steps(layout->plan, layout);
    arrange(layout, 0);
    find_least_need(layout);
}

void fv_gpu_layout_free(fv_gpu_layout *layout) {
    free(layout->columns);
    free(layout->slots);
    free(layout->steps);
    free(layout->groups);
    *layout = (fv_gpu_layout){0};
}

/* ---- Which groups of weights stay on the device within a limit ---- */

/* One matrix is read while the next is sent. A third evens out steps that take longer than others. */
#define MATRICES_IN_RING 3
/* Smaller groups fill the ring better, but each costs two submissions. */
#define GROUPS_IN_RING 4

size_t fv_gpu_resident_need(const fv_gpu_layout *layout) {
    size_t need = fixed_need(layout);
    for (int i = 0; i < layout->group_count; i++)
        need += allocation(layout->groups[i].bytes);
    return need;
}

size_t fv_gpu_streamed_need(const fv_gpu_layout *layout) {
    const size_t resident = fv_gpu_resident_need(layout);
    return FV_MIN(layout->least_need, resident);
}

/* Resident groups are spread evenly, from the first on, so that the bus and the shaders are busy together
 * throughout. What that leaves over goes to whichever groups still fit. */
static void spread_resident_groups(fv_gpu_layout *layout, size_t room) {
    const double share = (double)room / (double)(fv_gpu_resident_need(layout) - fixed_need(layout));
    double earned = 0;
    for (int i = 0; i < layout->group_count; i++)
        layout->groups[i].streamed = true;
    for (int pass = 0; pass < 2; pass++)
        for (fv_gpu_group *group = layout->groups; group < layout->groups + layout->group_count; group++) {
            const size_t bytes = allocation(group->bytes);
            if (group->streamed && bytes <= room && (earned >= 0 || pass == 1)) {
                group->streamed = false;
                room -= bytes;
                earned -= (double)bytes;
            }
            earned += share * (double)bytes;
        }
}

static void place_in_ring(fv_gpu_layout *layout) {
    size_t end = 0;
    for (fv_gpu_group *group = layout->groups; group < layout->groups + layout->group_count; group++) {
        if (!group->streamed)
            continue;
        group->ring_offset = end + group->bytes <= layout->ring_bytes ? end : 0;
        end = group->ring_offset + group->bytes;
        group->after = FV_GPU_NO_GROUP;
        for (const fv_gpu_group *other = layout->groups; other < group; other++)
            if (other->streamed && other->ring_offset < end &&
                group->ring_offset < other->ring_offset + other->bytes)
                group->after = (int)(other - layout->groups);
    }
}

/* In a ring that holds the largest matrix only once, that one is sent with the shaders idle. All smaller ones
 * still overlap, and a tower has few that are much larger than the rest. */
bool fv_gpu_fit(fv_gpu_layout *layout, size_t limit) {
    if (limit >= fv_gpu_resident_need(layout))
        return true;
    if (limit < layout->least_need)
        return false;
    if (limit < need_with_least_ring(layout))
        arrange(layout, layout->least_slice_rows);
    const size_t room = (limit - fixed_need(layout)) / FV_GPU_PAGE * FV_GPU_PAGE;
    layout->ring_bytes = FV_MIN(room, MATRICES_IN_RING * allocation(layout->largest_group));
    form_groups(layout->plan, layout, FV_MIN(layout->ring_bytes / GROUPS_IN_RING, layout->largest_group));
    spread_resident_groups(layout, room - layout->ring_bytes);
    place_in_ring(layout);
    return true;
}

int fv_gpu_next_to_send(const fv_gpu_layout *layout, int *next, int done) {
    while (*next < layout->group_count && !layout->groups[*next].streamed)
        ++*next;
    return *next < layout->group_count && layout->groups[*next].after < done ? (*next)++ : FV_GPU_NO_GROUP;
}

fovea_status fv_gpu_place_weights(fv_gpu_layout *layout, fv_gpu_room room, const fv_target *target,
                                  const fovea_settings *settings, size_t *limit, fovea_error *error) {
    const char *name = target->entry.description;
    const size_t resident = fv_gpu_resident_need(layout), streamed = fv_gpu_streamed_need(layout);
    room.can_stream &= fv_can_stream(&target->entry);
    /* In unified memory CUDA counts the page cache as used, and the survey does not. */
    if (target->entry.type == FOVEA_DEVICE_INTEGRATED && target->entry.api == FOVEA_BACKEND_CUDA &&
        fv_has_budget(&target->entry))
        room.free_bytes = FV_MAX(room.free_bytes, (size_t)fv_room_mib(&target->entry) * FV_MIB);
    const size_t taken = (size_t)(FV_DRIVER_MARGIN_MIB + target->entry.evicted_mib) * FV_MIB;
    size_t usable = room.free_bytes - FV_MIN(room.free_bytes, taken);
    if (target->least_room)
        usable = FV_MIN(usable, streamed);
    const size_t budget = settings->vram_budget_mib * FV_MIB;
    const bool budgeted = budget && budget <= usable;
    const char *bound = budgeted ? "the budget allows" : "it has room for";
    *limit = budgeted ? budget : usable;
    if (resident > *limit && !room.can_stream)
        return FV_FAIL(
            error, FOVEA_ERROR_DEVICE,
            "%s needs %zu MiB, and %s %zu; it shares the host's memory, so streaming would not help", name,
            fv_ceil_div(resident, FV_MIB), bound, *limit / FV_MIB);
    if (!fv_gpu_fit(layout, *limit))
        return FV_FAIL(
            error, FOVEA_ERROR_DEVICE,
            "%s needs %zu MiB even with streamed weights, and %s %zu; a lower token limit needs less", name,
            fv_ceil_div(streamed, FV_MIB), bound, *limit / FV_MIB);
    if (layout->ring_bytes)
        fv_log(settings, budgeted ? FOVEA_LOG_INFO : FOVEA_LOG_WARNING,
               "streaming weights to %s: holding them all needs %zu MiB, and %s %zu", name,
               fv_ceil_div(resident, FV_MIB), bound, *limit / FV_MIB);
    return FOVEA_OK;
}
