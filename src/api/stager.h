/* From the pictures of one pass to the job and the canvas that a runner takes. */
#ifndef FV_API_STAGER_H
#define FV_API_STAGER_H

#include "family/family.h"

#define FV_MAX_PASS_PICTURES 256

/* One picture of a pass. */
typedef struct fv_member {
    size_t index; /* among the caller's pictures */
    const fv_image *image;
    fv_placement placement;
    fovea_grid grid; /* before pooling */
    /* Set by fv_stage: the picture's own job, and its first patch row in the pass. */
    const fv_job *job;
    int first_row;
} fv_member;

typedef struct fv_stager fv_stager;

/* The tower and the pool outlive it. */
fovea_status fv_stager_open(const fv_tower *tower, fovea_backend backend, fv_pool *pool, fv_stager **opened,
                            fovea_error *error);
void fv_stager_close(fv_stager *stager);

/* The patch rows that a picture takes in a pass, with the padding after it. */
int fv_stager_rows(const fv_stager *stager, const fovea_grid *grid);

/* Several members must fit the plan together. A canvas that has to be painted goes to `room`, unless that is
 * NULL. What this gives out lives until its next call. */
fovea_status fv_stage(fv_stager *stager, fv_member *members, size_t count, uint8_t *room, const fv_job **job,
                      const uint8_t **canvas, fovea_error *error);

#endif
