/* Loads a plan onto a device. All device memory is taken here, for the largest job. */
#include "backend/vulkan/engine.h"

#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/listing.h"
#include "base/clock.h"

/* Until a picture has been timed, rates that the weakest devices of each kind still reach. */
#define FIRST_DISCRETE_FLOP_PER_MILLISECOND 1e9
#define FIRST_OTHER_FLOP_PER_MILLISECOND 1e8

static fovea_status check_binding_sizes(const fv_vk_engine *engine, fovea_error *error) {
    size_t largest = engine->base.layout.largest_group;
    for (int i = 0; i < engine->base.plan->buffer_count; i++)
        largest = FV_MAX(largest, engine->base.layout.slots[i].bytes);
    const size_t limit = engine->facts.properties.limits.maxStorageBufferRange;
    if (largest > limit)
        return FV_FAIL(error, FOVEA_ERROR_DEVICE,
                       "%s binds at most %zu MiB at once, and this model and token limit need %zu",
                       engine->facts.properties.deviceName, limit / FV_MIB, fv_ceil_div(largest, FV_MIB));
    return FOVEA_OK;
}

/* Streaming from a heap into itself only takes more. A software device may, since it is there for tests. */
static fv_gpu_room room_in(const fv_vk_facts *facts, uint32_t heap) {
    return (fv_gpu_room){fv_vk_free_bytes(facts, heap),
                         heap != fv_vk_host_heap(facts) || fv_vk_is_software(facts)};
}

static fovea_status allocate_buffers(fv_vk_engine *engine, fovea_error *error) {
    fv_vk_device *device = &engine->device;
    const fv_gpu_layout *layout = &engine->base.layout;
    FV_TRY(fv_vk_allocate(device, FV_VK_ON_DEVICE, layout->arena_bytes, &engine->arena, error));
    FV_TRY(fv_vk_allocate(device, FV_VK_ON_DEVICE, layout->constants_bytes, &engine->constants, error));
    FV_TRY(fv_vk_allocate(device, FV_VK_ON_DEVICE, fv_gpu_job_bytes(layout), &engine->job, error));
    for (int slot = 0; slot < layout->slot_count; slot++)
        FV_TRY(fv_vk_allocate(device, FV_VK_ON_DEVICE, layout->largest_group, &engine->slots[slot], error));
    FV_TRY(fv_vk_allocate(device, FV_VK_ON_HOST, fv_gpu_job_bytes(layout), &engine->staged_job, error));
    /* The constants pass through it once. */
    const size_t result_bytes = layout->slots[engine->base.plan->result].bytes;
    return fv_vk_allocate(device, FV_VK_ON_HOST, FV_MAX(result_bytes, layout->constants_bytes),
                          &engine->result, error);
}

static fovea_status make_pipelines(fv_vk_engine *engine, int tier, const fovea_settings *settings,
                                   fv_pool *pool, fovea_error *error) {
    FV_TRY(
        fv_vk_pipelines_open(&engine->device, engine->base.plan->step_count + 1, &engine->pipelines, error));
    bool lanes_match = true;
    if (tier == 3)
        FV_TRY(fv_vk_probe_lanes(engine, pool, &lanes_match, error));
    if (!lanes_match)
        fv_log(settings, FOVEA_LOG_WARNING,
               "this driver lays matrices out in an unknown way; using the slower tier 2");
    engine->tuning = fv_vk_tune(&engine->facts, engine->base.plan, lanes_match ? tier : 2,
                                engine->base.layout.value_bytes == 4);
    for (int step = 0; step < engine->base.plan->step_count; step++)
        for (int size = 0; size < FV_VK_SIZES; size++) {
            const fv_vk_kernel kernel = fv_vk_kernel_of(engine, step, size);
            FV_TRY(
                fv_vk_want_kernel(&engine->pipelines, &kernel, &engine->steps[step].pipelines[size], error));
        }
    FV_TRY(fv_vk_build_pipelines(&engine->pipelines, pool, error));
    fv_vk_save_cache(&engine->pipelines, settings);
    return FOVEA_OK;
}

static VkDescriptorBufferInfo in_arena(const fv_vk_engine *engine, int buffer) {
    const fv_slot *slot = &engine->base.layout.slots[buffer];
    return (VkDescriptorBufferInfo){engine->arena.handle, slot->offset, slot->bytes};
}

static fovea_status bind_step(fv_vk_engine *engine, int index, fovea_error *error) {
    const fv_step *step = &engine->base.plan->steps[index];
    const fv_gpu_layout *layout = &engine->base.layout;
    const fv_gpu_step_layout *own = &layout->steps[index];
    const fv_vk_buffer *weights = layout->groups[own->group].streamed
                                      ? &engine->slots[fv_gpu_slot_of(layout, own->group)]
                                      : &engine->groups[own->group];
    const VkDescriptorBufferInfo canvas = {engine->job.handle, layout->canvas.offset, layout->canvas.bytes};
    const VkDescriptorBufferInfo buffers[FV_VK_BINDINGS] = {
        [FV_VK_INPUT] = step->input == FV_NO_BUFFER ? canvas : in_arena(engine, step->input),
        [FV_VK_OUTPUT] = in_arena(engine, step->output),
        [FV_VK_CONSTANTS] = {engine->constants.handle, own->constants.offset,
                             own->constants.bytes + FV_GPU_SLACK},
        [FV_VK_WEIGHTS] = {weights->handle, own->weights.offset, own->weights.bytes + FV_GPU_SLACK},
        [FV_VK_JOB] = {engine->job.handle, 0, layout->canvas.offset},
    };
    engine->steps[index].input = engine->arena.address + buffers[FV_VK_INPUT].offset;
    engine->steps[index].weights = weights->address + own->weights.offset;
    return fv_vk_bind(&engine->pipelines, buffers, &engine->steps[index].set, error);
}

static fovea_status make_clock(fv_vk_engine *engine, fovea_error *error) {
    const VkQueryPoolCreateInfo create = {VK_TYPE(QUERY_POOL_CREATE_INFO),
                                          .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                          .queryCount = (uint32_t)engine->base.plan->step_count + 1};
    VK_TRY_CREATE(engine->vk.CreateQueryPool, engine->device.handle, &create, &engine->timestamps,
                  "making its clock", error);
    return FOVEA_OK;
}

static fovea_status load(fv_vk_engine *engine, const fovea_settings *settings, const fv_target *target,
                         fovea_error *error) {
    const double start = fv_milliseconds();
    const fv_plan *plan = engine->base.plan;
    engine->steps = calloc(plan->step_count, sizeof *engine->steps);
    engine->groups = calloc(engine->base.layout.group_count, sizeof *engine->groups);
    if (!engine->steps || !engine->groups)
        return FV_NO_MEMORY(error, "the Vulkan backend");

    FV_TRY(fv_vk_api_open(&engine->vk, error));
    FV_TRY(fv_vk_find(&engine->vk, target, &engine->facts, error));
    const uint32_t heap = fv_vk_device_heap(&engine->facts, fv_gpu_resident_need(&engine->base.layout) +
                                                                FV_DRIVER_MARGIN_MIB * FV_MIB);
    size_t limit;
    FV_TRY(
        fv_gpu_settle(&engine->base.layout, room_in(&engine->facts, heap), target, settings, &limit, error));
    FV_TRY(check_binding_sizes(engine, error));
    const int tier = fv_vk_best_tier(&engine->facts, plan, settings);
    FV_TRY(fv_vk_device_open(&engine->vk, &engine->facts, tier, &engine->device, error));
    engine->device.limit = limit;
    engine->device.heap = heap;
    FV_TRY(allocate_buffers(engine, error));
    const double opened = fv_milliseconds();

    FV_TRY(make_pipelines(engine, tier, settings, engine->base.pool, error));
    const double compiled = fv_milliseconds();
    FV_TRY(fv_vk_load_weights(engine, error));
    for (int step = 0; step < plan->step_count; step++)
        FV_TRY(bind_step(engine, step, error));
    if (settings->profile && engine->device.timestamp_bits)
        FV_TRY(make_clock(engine, error));
    const bool discrete = engine->facts.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    engine->flop_per_millisecond =
        discrete ? FIRST_DISCRETE_FLOP_PER_MILLISECOND : FIRST_OTHER_FLOP_PER_MILLISECOND;
    fv_log(settings, FOVEA_LOG_DEBUG, "device %.0f ms, %d pipelines %.0f ms, weights %.0f ms", opened - start,
           engine->pipelines.count, compiled - opened, fv_milliseconds() - compiled);
    return FOVEA_OK;
}

static fovea_status open_engine(fv_gpu_engine *base, const fovea_settings *settings, fv_target *target,
                                fovea_error *error) {
    fv_vk_engine *engine = (fv_vk_engine *)base;
    const fovea_status status = load(engine, settings, target, error);
    target->ran_out = status != FOVEA_OK && engine->device.ran_out;
    base->kernels = engine->tuning.name;
    base->allocated = engine->device.allocated;
    base->result = (const void *)engine->result.mapped;
    engine->inputs.staged = engine->staged_job.mapped;
    engine->inputs.tile_rows[0] = engine->inputs.tile_rows[1] =
        (int)engine->tuning.attention.constants.tile_rows;
    return status;
}

static void close_engine(fv_gpu_engine *base) {
    fv_vk_engine *engine = (fv_vk_engine *)base;
    fv_vk_device *device = &engine->device;
    if (device->handle && fv_vk_drain(device)) {
        engine->vk.DestroyQueryPool(device->handle, engine->timestamps, NULL);
        fv_vk_pipelines_close(&engine->pipelines);
        fv_vk_buffer *buffers[] = {&engine->arena, &engine->constants, &engine->job, &engine->staged_job,
                                   &engine->result};
        for (size_t i = 0; i < FV_COUNT(buffers); i++)
            fv_vk_free(device, buffers[i]);
        for (int slot = 0; slot < FV_GPU_MAX_SLOTS; slot++)
            fv_vk_free(device, &engine->slots[slot]);
        for (int group = 0; group < engine->base.layout.group_count; group++)
            fv_vk_free(device, &engine->groups[group]);
        fv_vk_device_close(device);
    }
    if (device->hung)
        free(engine->pipelines.each);
    else
        fv_vk_api_close(&engine->vk);
    free(engine->groups);
    free(engine->steps);
}

const fv_gpu_backend fv_vulkan_backend = {fv_vk_list, sizeof(fv_vk_engine), open_engine, fv_vk_run,
                                          close_engine};
