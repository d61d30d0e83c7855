/* A backend loads a plan's weights onto a device and runs jobs. Arguments are checked before they get here.
 */
#ifndef FV_BACKEND_BACKEND_H
#define FV_BACKEND_BACKEND_H

#include "base/pool.h"
#include "device/listing.h"
#include "plan/job.h"

/* The first member of each backend's own state. */
typedef struct fv_runner fv_runner;
struct fv_runner {
    /* `*rows` is the plan's result in host memory, the runner's until its next run. `step_milliseconds` is
     * NULL, or has room for each step. */
    fovea_status (*run)(fv_runner *runner, const fv_job *job, const uint8_t *canvas, const float **rows,
                        double *step_milliseconds, fovea_error *error);
    void (*close)(fv_runner *runner);
    fovea_encoder_info info;
    bool is_finite; /* the last result is known to be, so the host need not look */
    /* NULL, or room for any canvas in memory that the device reads with no further copy. A run may change it.
     */
    uint8_t *canvas_room;
};

/* The plan and the pool outlive the runner. */
fovea_status fv_cpu_open(const fv_plan *plan, const fovea_settings *settings, fv_pool *pool,
                         fv_runner **opened, fovea_error *error);

/* Left free for a driver's own needs: pipelines, command buffers, page tables. */
#define FV_DRIVER_MARGIN_MIB 64

/* The GPU to open. */
typedef struct fv_target {
    fv_entry entry;
    int index;       /* in its API's list */
    bool least_room; /* stream all that can be, however much seems free */
    bool ran_out;    /* set when opening fails because the device refused memory */
} fv_target;

#endif
