/* The backend's face. After any failure on the device its engine is dropped, and the next picture loads a new
 * one. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/vulkan/engine.h"
#include "backend/vulkan/listing.h"

typedef struct vulkan {
    fv_runner runner;
    const fv_plan *plan;
    fovea_settings settings; /* without what it only borrowed */
    fv_target target;
    fv_pool *pool;
    fv_vk_engine engine;
    char device[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE], kernels[sizeof((fv_vk_tuning *)0)->name];
} vulkan;

static fovea_status load(vulkan *self, const fovea_settings *settings, fovea_error *error) {
    const fv_vk_engine *engine = &self->engine;
    const fovea_status status =
        fv_vk_engine_open(&self->engine, self->plan, settings, &self->target, self->pool, error);
    if (status != FOVEA_OK) {
        self->target.ran_out = engine->device.ran_out;
        fv_vk_engine_close(&self->engine);
        return status;
    }
    snprintf(self->device, sizeof self->device, "%s", engine->facts.properties.deviceName);
    snprintf(self->kernels, sizeof self->kernels, "%s", engine->tuning.name);
    fovea_encoder_info *info = &self->runner.info;
    info->device_bytes = engine->device.allocated;
    info->streamed_bytes = 0;
    for (int i = 0; i < engine->layout.group_count; i++)
        if (engine->layout.groups[i].streamed)
            info->streamed_bytes += engine->layout.groups[i].bytes - FV_VK_SLACK;
    return FOVEA_OK;
}

static fovea_status run(fv_runner *runner, const fv_job *job, const uint8_t *canvas, const float **rows,
                        double *step_milliseconds, fovea_error *error) {
    vulkan *self = (vulkan *)runner;
    if (!self->engine.plan)
        FV_TRY(load(self, &self->settings, error));
    const fovea_status status = fv_vk_run(&self->engine, job, canvas, step_milliseconds, error);
    if (status != FOVEA_OK)
        fv_vk_engine_close(&self->engine);
    *rows = (const void *)self->engine.result.mapped;
    return status;
}

static void close_vulkan(fv_runner *runner) {
    fv_vk_engine_close(&((vulkan *)runner)->engine);
    free(runner);
}

static fovea_status open_vulkan(const fv_plan *plan, const fovea_settings *settings, fv_target *target,
                                fv_pool *pool, fv_runner **opened, fovea_error *error) {
    vulkan *self = calloc(1, sizeof *self);
    if (!self)
        return FV_NO_MEMORY(error, "the Vulkan backend");
    self->runner =
        (fv_runner){run,
                    close_vulkan,
                    {.backend = FOVEA_BACKEND_VULKAN, .device = self->device, .kernels = self->kernels}};
    self->plan = plan;
    self->pool = pool;
    self->target = *target;
    self->settings = *settings;
    self->settings.device = self->settings.engine_device = NULL;
    self->settings.log = NULL;
    const fovea_status status = load(self, settings, error);
    target->ran_out = self->target.ran_out;
    if (status == FOVEA_OK)
        *opened = &self->runner;
    else
        free(self);
    return status;
}

static fovea_status need(const fv_plan *plan, fovea_precision precision, size_t *resident, size_t *streamed,
                         fovea_error *error) {
    fv_vk_layout layout;
    const fovea_status status = fv_vk_lay_out(plan, precision, &layout, error);
    if (status == FOVEA_OK) {
        *resident = fv_vk_resident_need(&layout);
        *streamed = fv_vk_streamed_need(&layout);
    }
    fv_vk_layout_free(&layout);
    return status;
}

const fv_gpu_backend fv_vulkan_backend = {fv_vk_list, need, open_vulkan};
