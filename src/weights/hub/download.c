#include "weights/hub/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/arith.h"
#include "weights/hub/cache.h"

enum { SHA256_BYTES = 32 };

typedef struct transfer {
    const fv_download *download;
    fv_request request;
    fv_path partial;
    int descriptor; /* appends to `partial` */
    uint64_t held;  /* its size */
    bool started;   /* this try has delivered bytes */
    bool resumed;   /* the file was pieced together from more than one reply */
} transfer;

static void report(const transfer *t, uint64_t total) {
    const fovea_settings *settings = t->download->settings;
    if (settings && settings->progress)
        settings->progress(settings->user, t->download->label, t->held, total);
}

static fovea_status start_over(transfer *t, fovea_error *error) {
    t->held = 0;
    t->resumed = false;
    return ftruncate(t->descriptor, 0) == 0 ? FOVEA_OK : fv_cannot_write(t->partial, error);
}

static fovea_status line_up(transfer *t, fovea_error *error) {
    fv_reply *reply = &t->request.reply;
    t->started = true;
    if (reply->code != 206) /* the server sends it all, whatever was asked */
        return start_over(t, error);
    t->resumed = true;
    if (reply->range_start == (int64_t)t->held)
        return FOVEA_OK;
    FV_TRY(start_over(t, error));
    reply->transient = true;
    return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server sent the wrong part of the file");
}

static fovea_status receive(void *context, const char *bytes, size_t size, fovea_error *error) {
    transfer *t = context;
    const int64_t total = t->download->size;
    if (!t->started)
        FV_TRY(line_up(t, error));
    if (total >= 0 && size > (uint64_t)total - t->held) {
        FV_TRY(start_over(t, error));
        return FV_FAIL(error, FOVEA_ERROR_NETWORK,
                       "the server sent more than the %" PRId64 " bytes that it announced", total);
    }
    FV_TRY(fv_write_all(t->descriptor, t->partial, bytes, size, error));
    t->held += size;
    if ((int64_t)t->held != total) /* the last report waits for the checks */
        report(t, (uint64_t)FV_MAX(total, 0));
    return FOVEA_OK;
}

static fovea_status try_once(fv_http *http, transfer *t, fovea_error *error) {
    const int64_t total = t->download->size;
    if ((int64_t)t->held == total)
        return FOVEA_OK;
    t->started = false;
    t->request.from = t->held;
    const fovea_status status = fv_http_perform(http, &t->request, error);
    if (t->request.reply.code == 416) { /* the range was refused */
        FV_TRY(start_over(t, error));
        t->request.reply.transient = true;
    }
    if (status != FOVEA_OK || total < 0 || (int64_t)t->held == total)
        return status;
    t->request.reply.transient = true;
    return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server sent %" PRIu64 " of %" PRId64 " bytes", t->held,
                   total);
}

/* Only tries that get no further than an earlier one count as failures. */
static fovea_status receive_rest(fv_http *http, transfer *t, fovea_error *error) {
    uint64_t furthest = t->held;
    int failures = 0;
    fovea_status status;
    do {
        status = try_once(http, t, error);
        if (t->held > furthest) {
            furthest = t->held;
            failures = 0;
        }
    } while (status != FOVEA_OK && fv_http_retry(&t->request.reply, &failures));
    return status;
}

static bool hash_file(const transfer *t, unsigned char digest[SHA256_BYTES]) {
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool good = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL);
    char chunk[32768];
    for (uint64_t at = 0; good && at < t->held; at += sizeof chunk) {
        const size_t size = FV_MIN(sizeof chunk, t->held - at);
        good = fv_read_at(t->descriptor, at, chunk, size, NULL) == FOVEA_OK &&
               EVP_DigestUpdate(hash, chunk, size);
    }
    good = good && EVP_DigestFinal_ex(hash, digest, NULL);
    EVP_MD_CTX_free(hash);
    return good;
}

/* A large file's ETag is its SHA-256. Other ETags promise nothing. */
static fovea_status check_digest(const transfer *t, bool *intact, fovea_error *error) {
    *intact = true;
    if (!fv_is_hex(t->download->etag, 2 * SHA256_BYTES))
        return FOVEA_OK;
    unsigned char digest[SHA256_BYTES];
    if (!hash_file(t, digest))
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot compute the SHA-256 of %s", t->partial);
    char hex[2 * SHA256_BYTES + 1];
    for (size_t i = 0; i < SHA256_BYTES; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    *intact = strcmp(hex, t->download->etag) == 0;
    return FOVEA_OK;
}

static fovea_status receive_checked(fv_http *http, transfer *t, fovea_error *error) {
    bool intact, blame_pieces = true;
    for (int round = 0; round < 2 && blame_pieces; round++) {
        FV_TRY(receive_rest(http, t, error));
        FV_TRY(check_digest(t, &intact, error));
        if (intact)
            return FOVEA_OK;
        blame_pieces = t->resumed;
        FV_TRY(start_over(t, error));
    }
    return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the download does not match its SHA-256 and was discarded");
}

static fovea_status check_room(const transfer *t, fovea_error *error) {
    struct statvfs disk;
    if (t->download->size < 0 || fstatvfs(t->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return FOVEA_OK;
    const uint64_t needed = (uint64_t)t->download->size - t->held,
                   room = (uint64_t)disk.f_bfree * disk.f_frsize;
    if (needed <= room)
        return FOVEA_OK;
    return FV_FAIL(error, FOVEA_ERROR_FILE,
                   "the cache's disk has %" PRIu64 " MiB free and %zu MiB are needed; " FV_FULL_DISK_ADVICE,
                   room / FV_MIB, fv_ceil_div(needed, FV_MIB));
}

/* After a failure nobody knows which bytes reached the disk, so none is resumed from. */
static fovea_status keep_on_disk(transfer *t, fovea_error *error) {
    if (fsync(t->descriptor) == 0)
        return FOVEA_OK;
    t->held = 0;
    return fv_cannot_write(t->download->blob, error);
}

static fovea_status complete(fv_http *http, transfer *t, fovea_error *error) {
    const off_t held = lseek(t->descriptor, 0, SEEK_END);
    t->held = (uint64_t)held;
    t->resumed = held > 0;
    if (held < 0 || held > t->download->size)
        FV_TRY(start_over(t, error));
    FV_TRY(check_room(t, error));
    FV_TRY(receive_checked(http, t, error));
    FV_TRY(keep_on_disk(t, error));
    if (rename(t->partial, t->download->blob) != 0)
        return fv_cannot_write(t->download->blob, error);
    report(t, t->held);
    return FOVEA_OK;
}

fovea_status fv_download_blob(fv_http *http, const fv_download *download, fovea_error *error) {
    struct stat facts;
    if (stat(download->blob, &facts) == 0 && (download->size < 0 || facts.st_size == download->size))
        return FOVEA_OK;
    transfer t = {.download = download,
                  .request = {.path = download->source, .receive = receive, .context = &t}};
    FV_TRY(fv_format_path(t.partial, error, "%s.incomplete", download->blob));
    t.descriptor = open(t.partial, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (t.descriptor < 0)
        return fv_cannot_write(t.partial, error);
    const fovea_status status = complete(http, &t, error);
    const bool lost_bytes = close(t.descriptor) != 0;
    if (status != FOVEA_OK && (t.held == 0 || lost_bytes))
        unlink(t.partial);
    return status;
}
