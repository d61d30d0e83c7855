/* Bitmaps from picture files. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bitmap.h"
#include "log.h"
#include "sha256.h"

#define MAX_FILE_BYTES ((size_t)FOVEA_MAX_PIXELS * 8)

static bool has_at(const unsigned char *bytes, size_t size, size_t at, const char *magic) {
    return size >= at + strlen(magic) && memcmp(bytes + at, magic, strlen(magic)) == 0;
}

static bool is_audio(const unsigned char *bytes, size_t size) {
    const bool mp3_frame = size >= 2 && bytes[0] == 0xFF && bytes[1] >= 0xE0;
    return mp3_frame || has_at(bytes, size, 0, "ID3") || has_at(bytes, size, 0, "fLaC") ||
           has_at(bytes, size, 8, "WAVE");
}

static fv_digest digest_of(const unsigned char *bytes, size_t size) {
    fv_sha256 hash = fv_sha256_start();
    fv_sha256_add(&hash, bytes, size);
    return fv_sha256_finish(&hash);
}

static mtmd_bitmap *from_bytes(const unsigned char *bytes, size_t size, bool size_only) {
    if (is_audio(bytes, size))
        return FV_FAILED(NULL, "fovea encodes no audio; " FV_WITHOUT_FOVEA);
    fovea_picture *picture;
    fovea_error error;
    if (fv.fovea_picture_from_bytes(bytes, size, &picture, &error) != FOVEA_OK)
        return FV_FAILED(NULL, "%s", error.message);
    mtmd_bitmap *bitmap;
    if (size_only) {
        bitmap = mtmd_bitmap_init(fv.fovea_picture_width(picture), fv.fovea_picture_height(picture), NULL);
        fv.fovea_picture_close(picture);
    } else {
        bitmap = fv_bitmap_of(picture, bytes, size);
        fv_keep_file_if_large(bitmap);
    }
    if (bitmap)
        mtmd_bitmap_set_id(bitmap, digest_of(bytes, size).text);
    return bitmap;
}

/* Returns 0 or an errno. The caller frees `*bytes` either way. */
static int read_all(FILE *file, unsigned char **bytes, size_t *size) {
    for (size_t room = 1 << 20; !feof(file); room *= 2) {
        if (*size > MAX_FILE_BYTES)
            return EFBIG;
        unsigned char *larger = realloc(*bytes, room);
        if (!larger)
            return ENOMEM;
        *bytes = larger;
        *size += fread(larger + *size, 1, room - *size, file);
        if (ferror(file))
            return errno;
    }
    return 0;
}

static mtmd_bitmap *from_file(const char *path, bool size_only) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FV_FAILED(NULL, "cannot open %s: %s", path, strerror(errno));
    unsigned char *bytes = NULL;
    size_t size = 0;
    const int failure = read_all(file, &bytes, &size);
    fclose(file);
    mtmd_bitmap *bitmap = failure ? FV_FAILED(NULL, "cannot read %s: %s", path, strerror(failure))
                                  : from_bytes(bytes, size, size_only);
    free(bytes);
    return bitmap;
}

/* The two loaders have gained a result and parameters, one at a time. */
#ifdef FV_MTMD_CONST_LOADER
typedef const mtmd_context loader_context;
#else
typedef mtmd_context loader_context;
#endif

#ifdef FV_MTMD_LOADER_WRAPS
typedef struct mtmd_helper_bitmap_wrapper loaded;
#define LOADED(result) ((loaded){.bitmap = (result)})
#else
typedef mtmd_bitmap *loaded;
#define LOADED(result) (result)
#endif

#if defined(FV_MTMD_LOADER_OPTIONS)
#define LATER_PARAMETERS , bool placeholder, struct mtmd_helper_init_opt opt __attribute__((unused))
#elif defined(FV_MTMD_LOADER_PLACEHOLDER)
#define LATER_PARAMETERS , bool placeholder
#else
#define LATER_PARAMETERS
static const bool placeholder = false;
#endif

loaded mtmd_helper_bitmap_init_from_buf(loader_context *ctx, const unsigned char *buf,
                                        size_t len LATER_PARAMETERS) {
    fv_import();
    (void)ctx;
    return LOADED(from_bytes(buf, len, placeholder));
}

loaded mtmd_helper_bitmap_init_from_file(loader_context *ctx, const char *fname LATER_PARAMETERS) {
    fv_import();
    (void)ctx;
    return LOADED(from_file(fname, placeholder));
}

#ifdef FV_HAS_mtmd_helper_get_media_meta
int32_t mtmd_helper_get_media_meta(const unsigned char *buf, size_t len, struct mtmd_helper_init_opt opt,
                                   struct mtmd_helper_media_meta *out) {
    fv_import();
    (void)opt;
    *out = (struct mtmd_helper_media_meta){.duration = -1, .n_frames = -1};
    mtmd_bitmap *bitmap = from_bytes(buf, len, true);
    if (!bitmap)
        return 1;
    out->type = MTMD_HELPER_MEDIA_TYPE_IMAGE;
    out->width = bitmap->width;
    out->height = bitmap->height;
    mtmd_bitmap_free(bitmap);
    return 0;
}
#endif
