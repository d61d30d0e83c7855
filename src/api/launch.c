/* From settings to a running backend: survey, choose, and try the candidates in turn. */
#include <stdio.h>
#include <stdlib.h>

#include "api/devices.h"
#include "api/handles.h"
#include "api/survey.h"
#include "backend/gpu/runner.h"
#include "device/host.h"
#include "device/room.h"

/* Drivers keep a little in system RAM for reasons of their own. */
#define HARMLESS_SPILL_MIB 32
/* More than a backend logs while it opens. */
#define MOST_HELD_LINES 8

fv_request fv_request_of(const fovea_settings *settings) {
    fv_request request = {settings->device, settings->engine_device, settings->backend, {false}};
    for (fovea_backend api = FOVEA_BACKEND_CPU; api <= FOVEA_BACKEND_CUDA; api++)
        request.has_backend[api] = api == FOVEA_BACKEND_CPU || fv_find_gpu_backend(api);
    return request;
}

static int64_t with_margin(size_t bytes) {
    return (int64_t)fv_ceil_div(bytes, FV_MIB) + FV_DRIVER_MARGIN_MIB;
}

fovea_status fv_need_of(const fovea_model *model, const fovea_settings *settings, fv_need *need,
                        fovea_error *error) {
    *need = (fv_need){0};
    if (!model)
        return FOVEA_OK;
    fv_gpu_layout layout;
    const fovea_status status = fv_gpu_lay_out(&model->tower.plan, settings->precision, &layout, error);
    if (status == FOVEA_OK)
        *need =
            (fv_need){with_margin(fv_gpu_resident_need(&layout)), with_margin(fv_gpu_streamed_need(&layout)),
                      FV_DRIVER_MARGIN_MIB, settings->vram_budget_mib};
    fv_gpu_layout_free(&layout);
    return status;
}

/* What the latest attempt at a GPU has logged. Only that of the attempt that is kept concerns the user. */
typedef struct held_log {
    int count;
    struct {
        fovea_log_level level;
        char text[FV_LOG_LINE_SIZE];
    } lines[MOST_HELD_LINES];
} held_log;

static void hold_line(void *user, fovea_log_level level, const char *line) {
    held_log *held = user;
    if (held->count == MOST_HELD_LINES)
        return;
    held->lines[held->count].level = level;
    snprintf(held->lines[held->count++].text, FV_LOG_LINE_SIZE, "%s", line);
}

static void pass_on(const held_log *held, const fovea_settings *settings) {
    for (int i = 0; i < held->count; i++)
        fv_log(settings, held->lines[i].level, "%s", held->lines[i].text);
}

typedef struct launch {
    fovea_model *model;
    const fv_plan *plan;
    const fovea_settings *settings;
    fv_pool *pool;
    fv_surveyors surveyors;
    fv_topology topology;
    fv_choice choice;
    held_log held;
} launch;

/* Some drivers grant memory that the card lacks, and then run several times slower without a word. */
static fovea_status open_without_spill(launch *self, fv_target *target, fv_runner **runner,
                                       fovea_error *error) {
    const fv_entry *entry = &target->entry;
    fovea_settings holding = *self->settings;
    holding.log = hold_line;
    holding.user = &self->held;
    holding.progress = NULL;
    self->held.count = 0;
    FV_TRY(fv_gpu_open(self->plan, &holding, target, self->pool, runner, error));
    const int64_t spilled = entry->type == FV_DISCRETE ? fv_own_spill_mib("", entry->pci) : 0;
    if (spilled <= HARMLESS_SPILL_MIB)
        return FOVEA_OK;
    (*runner)->close(*runner);
    *runner = NULL;
    target->ran_out = true;
    return FV_FAIL(error, FOVEA_ERROR_DEVICE, "%s is full, and its driver put %lld MiB in system RAM",
                   entry->description, (long long)spilled);
}

/* The device was chosen for one picture. Larger passes are a luxury: they must leave the weights resident,
 * keep to the budget and take no more than half of what is free. */
static bool widen_passes(const launch *self, int entry) {
    fv_tower *tower = &self->model->tower;
    fovea_settings own = *self->settings;
    own.backend = self->topology.entries[entry].api;
    for (int tokens = own.batch_tokens; tokens > tower->token_limit; tokens /= 2) {
        fv_tower_size_passes(tower, tokens);
        fv_need need;
        if (fv_need_of(self->model, &own, &need, NULL) == FOVEA_OK &&
            fv_mode_for(&need, self->choice.verdicts[entry].free_mib / 2) == FV_MODE_RESIDENT)
            return true;
    }
    return false;
}

static bool open_for_wide_passes(launch *self, int entry, fv_target target, fv_runner **runner) {
    fovea_error ignored;
    if (widen_passes(self, entry) && open_without_spill(self, &target, runner, &ignored) == FOVEA_OK) {
        if (!(*runner)->info.streamed_bytes)
            return true;
        (*runner)->close(*runner);
        *runner = NULL;
    }
    fv_tower_size_passes(&self->model->tower, 0);
    return false;
}

static fovea_status open_gpu(launch *self, int entry, fv_runner **runner, fovea_error *error) {
    fv_target target = {.entry = self->topology.entries[entry]};
    for (int i = 0; i < entry; i++)
        target.index += self->topology.entries[i].api == target.entry.api;
    if (open_for_wide_passes(self, entry, target, runner))
        return FOVEA_OK;
    const fovea_status status = open_without_spill(self, &target, runner, error);
    if (!target.ran_out || self->topology.need.streamed_mib == self->topology.need.resident_mib)
        return status;
    fv_log(self->settings, FOVEA_LOG_WARNING, "%s; trying again with streamed weights", error->message);
    target.least_room = true;
    return open_without_spill(self, &target, runner, error);
}

static fovea_status open_first_that_starts(launch *self, fv_runner **runner, fv_launched *launched,
                                           fovea_error *error) {
    const fv_candidate *candidate = self->choice.candidates, *last = candidate + self->choice.count - 1;
    snprintf(launched->reason, sizeof launched->reason, "%s", self->choice.reason);
    for (size_t api = 0; self->topology.has_broken_driver && !self->choice.is_fallback &&
                         api < FV_COUNT(self->topology.trouble);
         api++)
        if (self->topology.trouble[api][0])
            fv_log(self->settings, FOVEA_LOG_WARNING, "%s", self->topology.trouble[api]);
    fv_log(self->settings, self->choice.is_fallback ? FOVEA_LOG_WARNING : FOVEA_LOG_INFO, "%s",
           launched->reason);
    for (; candidate->entry != FV_CPU_ENTRY; candidate++) {
        const fv_entry *entry = &self->topology.entries[candidate->entry];
        const fovea_status status = open_gpu(self, candidate->entry, runner, error);
        if (status == FOVEA_OK) {
            pass_on(&self->held, self->settings);
            launched->address = fv_format_pci(entry->pci);
        }
        if (status == FOVEA_OK && self->settings->precision == FOVEA_PRECISION_INT8)
            fv_log(self->settings, FOVEA_LOG_INFO, "int8 runs as auto: it is for the CPU alone");
        if (candidate == last || (status != FOVEA_ERROR_DEVICE && status != FOVEA_ERROR_COMPUTE))
            return status;
        const int next = candidate[1].entry;
        snprintf(launched->reason, sizeof launched->reason,
                 "%.100s did not start (%.250s), so %.100s is next.", entry->description, error->message,
                 next == FV_CPU_ENTRY ? "the CPU" : self->topology.entries[next].description);
        fv_log(self->settings, FOVEA_LOG_WARNING, "%s", launched->reason);
    }
    fv_tower_size_passes(&self->model->tower, self->settings->batch_tokens);
    return fv_cpu_open(self->plan, self->settings, self->pool, runner, error);
}

static fovea_status choose_and_open(launch *self, const fovea_model *model, fv_runner **runner,
                                    fv_launched *launched, fovea_error *error) {
    const fv_request request = fv_request_of(self->settings);
    if (!fv_request_is_cpu(&request)) {
        FV_TRY(fv_survey_and_stay(request.backend, &self->surveyors, &self->topology, error));
        FV_TRY(fv_need_of(model, self->settings, &self->topology.need, error));
    }
    FV_TRY(fv_choose(&self->topology, &request, &self->choice, error));
    return open_first_that_starts(self, runner, launched, error);
}

fovea_status fv_launch(fovea_model *model, const fovea_settings *settings, fv_pool *pool, fv_runner **runner,
                       fv_launched *launched, fovea_error *error) {
    launch *self = calloc(1, sizeof *self);
    if (!self)
        return FV_NO_MEMORY(error, "choosing a device");
    self->model = model;
    self->plan = &model->tower.plan;
    self->settings = settings;
    self->pool = pool;
    fovea_error failure;
    const fovea_status status = choose_and_open(self, model, runner, launched, &failure);
    if (status != FOVEA_OK && error)
        *error = failure;
    fv_dismiss(&self->surveyors);
    free(self);
    return status;
}
