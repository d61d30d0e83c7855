/* Requests to the hub through libcurl. */
#ifndef FV_WEIGHTS_HUB_HTTP_H
#define FV_WEIGHTS_HUB_HTTP_H

#include "weights/hub/reply.h"

typedef struct fv_http fv_http;

typedef struct fv_request {
    const char *path; /* below the endpoint, not yet escaped */
    uint64_t from;    /* asks for the bytes from here on */
    /* Takes the body of a successful reply. NULL makes the request a HEAD. */
    fovea_status (*receive)(void *context, const char *bytes, size_t size, fovea_error *error);
    void *context;
    fv_reply reply; /* its headers are set before `receive` is called */
} fv_request;

/* Reads HF_ENDPOINT, the token, the timeout and the CA bundle from the environment. */
fovea_status fv_http_open(fv_http **opened, fovea_error *error);
void fv_http_close(fv_http *http);

/* One try, with its redirects. Any reply but a success is an error that says what to do. */
fovea_status fv_http_perform(fv_http *http, fv_request *request, fovea_error *error);
/* Counts a failure and says whether to try again, after a pause. */
bool fv_http_retry(const fv_reply *reply, int *failures);

#endif
