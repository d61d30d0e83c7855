/* Where the encoder goes and what the engine must leave it: pure functions of a topology and the user's
 * wishes. */
#ifndef FV_CLI_SETUP_PLAN_H
#define FV_CLI_SETUP_PLAN_H

#include <jansson.h>

#include "device/choose.h"

#define FV_CPU_NAME "cpu"

typedef struct fv_card_list {
    char text[FV_MAX_ENTRIES * sizeof(fv_identity_text)]; /* names, separated by commas */
} fv_card_list;

/* What setup decided by itself. It is kept in the config, so that a later run can tell these values from the
 * user's, and need not decide anew while memory comes and goes. Numbers that do not apply are 0. */
typedef struct fv_decision {
    fv_identity_text card; /* FV_CPU_NAME or a GPU's name; empty if nothing was decided */
    int chosen;            /* 1: the user named no device */
    int basis;             /* a digest of the cards, the engine's among them, and the device asked for */
    int need;              /* the planner's figure when the reserve was measured */
    int reserve, budget;
    fv_card_list engine;
} fv_decision;

typedef enum fv_engine_source {
    FV_ENGINE_NONE,
    FV_ENGINE_NAMED,
    FV_ENGINE_IN_CONFIG,
    FV_ENGINE_RUNNING,
    FV_ENGINE_AS_BEFORE,
    FV_ENGINE_ONLY_CARD,
    FV_ENGINE_ASSUMED
} fv_engine_source;

typedef struct fv_wishes {
    fv_request request; /* the user's own device and engine device, or NULL */
    bool needs_gpu;
    const json_t *engine_numbers; /* NVIDIA's numbers of the engine's cards; may be NULL */
    int user_reserve;             /* negative for none */
    fv_decision earlier;
} fv_wishes;

typedef struct fv_placing {
    int entry; /* or FV_CPU_ENTRY */
    bool on_engines_card;
    bool is_repeat; /* the earlier decision stands, and the card may have no room at this moment */
    bool is_fallback;
    char reason[512];
    fv_decision decision; /* but for the need and the reserve */
} fv_placing;

/* The address, else the UUID, else "gpu". */
fv_identity_text fv_card_name(const fv_entry *entry);
bool fv_card_is_listed(const fv_entry *entry, const fv_card_list *list);

/* The NVIDIA cards that a number, a string of numbers or an array of them means to nvidia-smi. False if one
 * is not there. */
bool fv_numbered_cards(const fv_topology *topology, const json_t *numbers, fv_card_list *cards);

/* The entry that a request means, whatever room it has, or FV_CPU_ENTRY. */
fovea_status fv_named_entry(const fv_topology *topology, const fv_request *request, int *entry,
                            fovea_error *error);

fovea_status fv_find_engine(const fv_topology *topology, const fv_wishes *wishes, fv_card_list *cards,
                            fv_engine_source *source, fovea_error *error);

fovea_status fv_place(const fv_topology *topology, const fv_wishes *wishes, const fv_card_list *engine,
                      fv_placing *placing, fovea_error *error);

/* What the planner expects the encoder to take from the card, under the user's budget or else `budget`. */
int fv_planned_mib(const fv_need *need, const fv_entry *entry, int budget);

#endif
