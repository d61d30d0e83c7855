#include "weights/hub/remote.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/json.h"
#include "weights/hub/download.h"

#define MAX_LISTING_BYTES (64 * FV_MIB)

struct fv_remote {
    fv_http *http;
    const fv_repository *repository;
    const fovea_settings *settings;
};

typedef struct body {
    char *bytes;
    size_t size;
} body;

static fovea_status append(void *context, const char *bytes, size_t size, fovea_error *error) {
    body *text = context;
    if (size > MAX_LISTING_BYTES - text->size)
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server's list of files is too long");
    char *grown = realloc(text->bytes, text->size + size + 1);
    if (!grown)
        return FV_NO_MEMORY(error, "the list of files");
    memcpy(grown + text->size, bytes, size);
    *text = (body){grown, text->size + size};
    return FOVEA_OK;
}

/* A GET into `text`, or a HEAD if that is NULL. */
static fovea_status ask(fv_http *http, const char *path, body *text, fv_reply *reply, fovea_error *error) {
    fv_request request = {.path = path, .receive = text ? append : NULL, .context = text};
    int failures = 0;
    fovea_status status;
    do {
        if (text)
            text->size = 0;
        status = fv_http_perform(http, &request, error);
    } while (status != FOVEA_OK && fv_http_retry(&request.reply, &failures));
    *reply = request.reply;
    return status;
}

static fovea_status read_listing(const json_t *model, fv_repository *repository, json_t **listing,
                                 fovea_error *error) {
    const json_t *files = json_object_get(model, "siblings");
    if (!json_is_array(files))
        return FV_FAIL(error, FOVEA_ERROR_NETWORK,
                       "the server's reply is not a list of files; check HF_ENDPOINT and any proxy");
    *listing = json_object();
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && fv_stays_inside(name) && json_object_set_new(*listing, name, json_true()) != 0)
            return FV_NO_MEMORY(error, "the list of files");
    }
    return fv_cache_select(repository, json_string_value(json_object_get(model, "sha")), error);
}

fovea_status fv_remote_open(fv_repository *repository, const fovea_settings *settings, fv_remote **opened,
                            json_t **listing, fovea_error *error) {
    *listing = NULL;
    fv_remote *remote = *opened = calloc(1, sizeof *remote);
    if (!remote)
        return FV_NO_MEMORY(error, "a download");
    *remote = (fv_remote){.repository = repository, .settings = settings};
    FV_TRY(fv_http_open(&remote->http, error));
    fv_path path;
    FV_TRY(fv_format_path(path, error, "/api/models/%s/revision/main", repository->id));
    body text = {0};
    fv_reply reply;
    fovea_status status = ask(remote->http, path, &text, &reply, error);
    json_t *model = NULL;
    if (status == FOVEA_OK)
        status = fv_json_load(text.bytes, text.size, JSON_DECODE_INT_AS_REAL, &model, NULL, error);
    if (status == FOVEA_OK)
        status = read_listing(model, repository, listing, error);
    json_decref(model);
    free(text.bytes);
    return status;
}

fovea_status fv_remote_fetch(fv_remote *remote, const char *file, fovea_error *error) {
    const fv_repository *repository = remote->repository;
    fv_path source, blob;
    FV_TRY(fv_format_path(source, error, "/%s/resolve/%s/%s", repository->id, repository->commit, file));
    fv_reply head;
    FV_TRY(ask(remote->http, source, NULL, &head, error));
    const fv_download download = {
        .source = source,
        .label = file,
        .etag = head.linked_etag[0] ? head.linked_etag : head.etag,
        .size = head.linked_size >= 0 ? head.linked_size : head.length,
        .blob = blob,
        .settings = remote->settings,
    };
    int lock = -1;
    FV_TRY(fv_cache_lock_blob(repository, download.etag, remote->settings, blob, &lock, error));
    fovea_status status = FOVEA_OK;
    if (!fv_exists_in(repository->snapshot, file)) { /* or else another process has just fetched it */
        status = fv_download_blob(remote->http, &download, error);
        if (status == FOVEA_OK)
            status = fv_cache_link(repository, blob, file, error);
    }
    close(lock);
    return status;
}

void fv_remote_close(fv_remote *remote) {
    if (remote)
        fv_http_close(remote->http);
    free(remote);
}
