/* What can be told from a request without a machine. */
#ifndef FV_DEVICE_REQUEST_H
#define FV_DEVICE_REQUEST_H

#include "device/choose.h"

/* Never NULL. */
const char *fv_request_list(const fv_request *request);

fovea_status fv_check_request(const fv_request *request, fovea_error *error);

#endif
