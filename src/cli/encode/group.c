#include "cli/encode/group.h"

#include <string.h>

#include "api/passes.h"
#include "base/arith.h"
#include "base/clock.h"
#include "cli/encode/paths.h"
#include "cli/output.h"

#define PROBE_SIDE 32

/* The line goes to stderr when the rows themselves go to stdout. */
static FILE *stream_for_result(const char *out) {
    return fv_same_file(out, "/dev/stdout") && !fv_same_file(out, "/dev/null") ? stderr : stdout;
}

static fovea_status make_folder_of(const char *path, fovea_error *error) {
    char folder[PATH_MAX];
    memcpy(folder, path, strlen(path) + 1);
    fv_cut_last_part(folder);
    return fv_output_make_folders(folder, error);
}

static fovea_status write_rows(fv_group *self, size_t at, fovea_error *error) {
    fv_outcome *outcome = &self->outcomes[at];
    const fv_targets *targets = self->targets;
    const size_t index = self->decoded[at].index;
    fv_targets_path(targets, self->inputs, index, outcome->output);
    outcome->stream = stream_for_result(outcome->output);
    if (targets->dataset)
        FV_TRY(make_folder_of(outcome->output, error));
    FV_TRY(fv_write_rows(outcome->output, targets->format, self->encoder, &self->rows[at], error));
    if (targets->dataset)
        outcome->record = fv_dataset_record(targets->dataset, &self->inputs->items[index]);
    return FOVEA_OK;
}

static void write_one(void *context, size_t at, int thread) {
    (void)thread;
    fv_group *self = context;
    fv_outcome *outcome = &self->outcomes[at];
    outcome->error = self->decoded[at].picture ? &self->errors[at] : &self->decoded[at].error;
    outcome->kind = FV_BAD_PICTURE;
    if (!self->rows[at].values)
        return;
    const double began = fv_milliseconds();
    outcome->kind = write_rows(self, at, &self->errors[at]) == FOVEA_OK ? FV_WRITTEN : FV_NOT_WRITTEN;
    outcome->grid = self->rows[at].grid;
    outcome->milliseconds += fv_milliseconds() - began;
}

static bool may_be_encoders_fault(fovea_status status) {
    return status == FOVEA_ERROR_COMPUTE || status == FOVEA_ERROR_DEVICE;
}

static bool is_devices_fault(const fovea_error *error) {
    return may_be_encoders_fault(error->status) && strcmp(error->message, FV_NOT_FINITE) != 0;
}

/* A status does not tell a picture that overflows from a lost device or damaged weights, but a plain picture
 * does. */
static bool is_lost(fovea_encoder *encoder) {
    uint8_t grey[PROBE_SIDE * PROBE_SIDE];
    memset(grey, 128, sizeof grey);
    fovea_picture *picture;
    fovea_rows rows;
    fovea_status status = fovea_picture_from_pixels(grey, PROBE_SIDE, PROBE_SIDE, 1, 0, &picture, NULL);
    if (status == FOVEA_OK)
        status = fovea_encode(encoder, picture, &rows, NULL);
    fovea_picture_close(picture);
    return may_be_encoders_fault(status);
}

static void assign_blame(fv_group *self) {
    bool suspected = false;
    for (int i = 0; i < self->count; i++)
        suspected |= may_be_encoders_fault(self->errors[i].status);
    const bool lost = suspected && is_lost(self->encoder);
    for (int i = 0; suspected && i < self->count; i++) {
        if (lost && may_be_encoders_fault(self->errors[i].status))
            self->outcomes[i].kind = FV_ENCODER_LOST;
        else if (is_devices_fault(&self->errors[i]))
            self->outcomes[i].kind = FV_DEVICE_FAULT;
    }
}

void fv_group_encode(fv_group *group) {
    fovea_picture *pictures[FV_LARGEST_GROUP];
    int pass_rows[FV_LARGEST_GROUP] = {0}, all_pass_rows = 0;
    for (int i = 0; i < group->count; i++) {
        pictures[i] = group->decoded[i].picture;
        pass_rows[i] = fv_rows_in_pass(group->encoder, pictures[i]);
        all_pass_rows += pass_rows[i];
    }
    const double began = fv_milliseconds();
    fovea_encode_many(group->encoder, pictures, (size_t)group->count, group->rows, group->errors);
    /* One fault must not cost a card. The library gives this second try only to a pass of several. */
    if (group->has_peers && group->count == 1 && is_devices_fault(&group->errors[0]))
        fovea_encode_many(group->encoder, pictures, 1, group->rows, group->errors);
    const double each_row = (fv_milliseconds() - began) / FV_MAX(all_pass_rows, 1);
    for (int i = 0; i < group->count; i++)
        group->outcomes[i].milliseconds = group->decoded[i].milliseconds + each_row * pass_rows[i];
    fv_pool_run(group->writers, (size_t)group->count, write_one, group);
    assign_blame(group);
}
