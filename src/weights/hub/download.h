/* One file from the server to a blob: resumed, checked, and only then given its name. */
#ifndef FV_WEIGHTS_HUB_DOWNLOAD_H
#define FV_WEIGHTS_HUB_DOWNLOAD_H

#include "weights/hub/http.h"

typedef struct fv_download {
    const char *source; /* the path below the endpoint */
    const char *label;  /* for the progress callback */
    const char *etag;
    int64_t size;     /* -1 if unknown */
    const char *blob; /* the caller holds its lock */
    const fovea_settings *settings;
} fv_download;

/* Does nothing if the blob is already there. */
fovea_status fv_download_blob(fv_http *http, const fv_download *download, fovea_error *error);

#endif
