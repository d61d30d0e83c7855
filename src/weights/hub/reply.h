/* What the hub's headers and status codes mean. */
#ifndef FV_WEIGHTS_HUB_REPLY_H
#define FV_WEIGHTS_HUB_REPLY_H

#include <stdbool.h>

#include "base/error.h"

/* Sizes are -1 and texts empty where the server gave none. */
typedef struct fv_reply {
    long code;
    int64_t length, range_start;
    int64_t linked_size; /* "linked" headers describe the file that a redirect leads to */
    char etag[200], linked_etag[200];
    char error_code[64], error_message[300];
    bool transient; /* after a failure: another try may work */
} fv_reply;

#define FV_NO_REPLY ((fv_reply){.length = -1, .range_start = -1, .linked_size = -1})

/* Takes one line of a reply's head. A status line starts a new reply. */
void fv_reply_parse(fv_reply *reply, const char *bytes, size_t size);
/* Any code but a success is an error that says what to do. */
fovea_status fv_reply_judge(fv_reply *reply, bool token_sent, fovea_error *error);

#endif
