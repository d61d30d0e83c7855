#include "cli/encode/gpus.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "api/devices.h"
#include "base/arith.h"
#include "cli/devices.h"
#include "cli/report.h"

typedef struct picking {
    fv_topology topology;
    fv_request request;
    fv_choice choice;
    bool taken[FV_MAX_ENTRIES]; /* by card */
    fv_gpus *gpus;
} picking;

static bool is_all(const char *list) {
    return strcasecmp(list, "all") == 0;
}

fovea_status fv_check_gpus(const char *list, const char *device, fovea_error *error) {
    if (device)
        return FV_MISUSE(error, "--device picks one device and --gpus several, so give only one of them");
    if (is_all(list))
        return FOVEA_OK;
    for (fv_name name; fv_next_name(&list, &name);) {
        const bool is_count = !name.text[strspn(name.text, "0123456789")] && strlen(name.text) < 3;
        if (name.kind <= FV_NAME_CPU || is_count || is_all(name.text))
            return FV_MISUSE(error, "--gpus takes all, or cards such as CUDA0,CUDA1 or 03:00.0, not \"%s\"",
                             name.text);
    }
    return FOVEA_OK;
}

const char *fv_gpus_as_device(const char *list) {
    return is_all(list) ? "gpu" : list;
}

static fovea_status card_named(picking *self, const char *name, int *card, fovea_error *error) {
    fv_request request = self->request;
    request.device = name;
    FV_TRY(fv_choose(&self->topology, &request, &self->choice, error));
    *card = self->choice.verdicts[self->choice.candidates[0].entry].card;
    return FOVEA_OK;
}

static void take(picking *self, int card, const char *name) {
    self->taken[card] = true;
    snprintf(self->gpus->names[self->gpus->count++], sizeof *self->gpus->names, "%s", name);
}

static fovea_status take_named(picking *self, const char *list, fovea_error *error) {
    for (fv_name name; fv_next_name(&list, &name);) {
        int card;
        FV_TRY(card_named(self, name.text, &card, error));
        if (self->taken[card])
            return FV_MISUSE(error, "--gpus names the card %s twice", name.text);
        take(self, card, name.text);
    }
    return FOVEA_OK;
}

/* A scheduler hands out cards through this variable, which Vulkan does not heed. */
static bool is_hidden(const picking *self, const fv_choice *ranking, int card) {
    if (!getenv("CUDA_VISIBLE_DEVICES"))
        return false;
    for (int i = 0; i < self->topology.count; i++)
        if (ranking->verdicts[i].card == card && self->topology.entries[i].api == FOVEA_BACKEND_CUDA)
            return false;
    return true;
}

/* The parts of a divided card share its address, and some drivers give none. */
static void take_by_any_name(picking *self, const fv_entry *entry, const fv_verdict *verdict) {
    const fv_identity_text address = fv_format_pci(entry->pci), uuid = fv_format_uuid(entry->uuid);
    const char *names[] = {address.text, uuid.text, verdict->name, entry->description};
    for (size_t i = 0; i < FV_COUNT(names) && !self->taken[verdict->card]; i++) {
        int card;
        fovea_error ignored;
        if (card_named(self, names[i], &card, &ignored) == FOVEA_OK && card == verdict->card)
            take(self, card, names[i]);
    }
}

/* Only cards of the best kind: an integrated GPU beside discrete ones would keep them waiting at the end. */
static fovea_status take_all(picking *self, fovea_error *error) {
    fv_choice ranking;
    FV_TRY(fv_choose(&self->topology, &self->request, &ranking, error));
    fv_device_type best = FV_SOFTWARE;
    for (int i = 0; i < ranking.count; i++) {
        const fv_entry *entry = &self->topology.entries[ranking.candidates[i].entry];
        const fv_verdict *verdict = &ranking.verdicts[ranking.candidates[i].entry];
        if (entry->type > best || is_hidden(self, &ranking, verdict->card))
            continue;
        best = entry->type;
        take_by_any_name(self, entry, verdict);
    }
    if (!self->gpus->count)
        return FV_FAIL(error, FOVEA_ERROR_DEVICE,
                       "--gpus all finds no card that CUDA_VISIBLE_DEVICES allows");
    return FOVEA_OK;
}

fovea_status fv_choose_gpus(const char *list, const char *model, const fovea_settings *settings,
                            fv_gpus *gpus, fovea_error *error) {
    picking self = {.request = fv_request_of(settings), .gpus = gpus};
    FV_TRY(fv_survey(settings->backend, &self.topology, error));
    FV_TRY(fv_measure_need(model, settings, &self.topology.need, error));
    return is_all(list) ? take_all(&self, error) : take_named(&self, list, error);
}
