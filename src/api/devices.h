/* Where a model meets the machine. The command's `devices` and `setup` look here too. */
#ifndef FV_API_DEVICES_H
#define FV_API_DEVICES_H

#include "device/choose.h"

fv_request fv_request_of(const fovea_settings *settings);

/* From the buffer planner. `model` may be NULL. */
fovea_status fv_need_of(const fovea_model *model, const fovea_settings *settings, fv_need *need,
                        fovea_error *error);

/* Lists this machine's devices through every API that `backend` allows, and leaves the need at 0. A driver
 * that is missing, crashes or hangs only leaves its `trouble`. */
fovea_status fv_survey(fovea_backend backend, fv_topology *topology, fovea_error *error);

#endif
