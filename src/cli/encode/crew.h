/* Runs the encoders of one `fovea encode`, each on a thread of its own, until the pictures are done or no
 * more can be. */
#ifndef FV_CLI_ENCODE_CREW_H
#define FV_CLI_ENCODE_CREW_H

#include "cli/encode/tally.h"
#include "device/topology.h"

/* The caller opens and closes what this points to. */
typedef struct fv_crew {
    const fv_inputs *inputs;
    const fv_targets *targets;
    fv_tally *tally;
    fv_readahead *reader;
    bool packs_on_cpu; /* only when asked to: it gains nothing */
    int count;
    fovea_encoder *encoders[FV_MAX_ENTRIES];
    const char *names[FV_MAX_ENTRIES]; /* of their devices, if there are several */
    size_t shares[FV_MAX_ENTRIES];     /* the pictures that each has written */
} fv_crew;

/* Reports the pictures before the first that can be read, which takes no encoder. False if none can. */
bool fv_crew_skip_unreadable(fv_crew *crew);

/* Fails only if it cannot start. All else goes to the tally. */
fovea_status fv_crew_run(fv_crew *crew, fovea_error *error);

#endif
