#include "bitmap.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"

#define MOST_KEPT_PIXELS (4 << 20)

fv_shared_picture *fv_hold_picture(fv_shared_picture *shared) {
    if (shared)
        shared->holders++;
    return shared;
}

void fv_release_picture(fv_shared_picture *shared) {
    if (!shared || --shared->holders)
        return;
    fv.fovea_picture_close(shared->picture);
    free(shared->file);
    free(shared->tile_rows);
    free(shared);
}

static mtmd_bitmap *new_bitmap(mtmd_bitmap contents) {
    mtmd_bitmap *bitmap = malloc(sizeof *bitmap);
    if (!bitmap)
        return FV_OUT_OF_MEMORY(NULL);
    *bitmap = contents;
    return bitmap;
}

/* Programs read a bitmap's data to hash it, and a file's bytes serve that as well as its pixels, which
 * libfovea keeps to itself. Zeros follow, at no cost until read, for one that goes by width and height. */
mtmd_bitmap *fv_bitmap_of(fovea_picture *picture, const unsigned char *source, size_t size) {
    const uint32_t width = fv.fovea_picture_width(picture), height = fv.fovea_picture_height(picture);
    const size_t pixel_bytes = (size_t)width * height * 3;
    unsigned char *data = calloc(size > pixel_bytes ? size : pixel_bytes, 1);
    fv_shared_picture *shared = calloc(1, sizeof *shared);
    mtmd_bitmap *bitmap = malloc(sizeof *bitmap);
    if (!data || !shared || !bitmap) {
        free(data);
        free(shared);
        free(bitmap);
        fv.fovea_picture_close(picture);
        return FV_OUT_OF_MEMORY(NULL);
    }
    memcpy(data, source, size);
    shared->picture = picture;
    *bitmap = (mtmd_bitmap){width, height, fv_hold_picture(shared), data, .size = size};
    return bitmap;
}

void fv_keep_file_if_large(mtmd_bitmap *bitmap) {
    if (!bitmap || (size_t)bitmap->width * bitmap->height <= MOST_KEPT_PIXELS)
        return;
    fv_shared_picture *shared = bitmap->shared;
    if (!(shared->file = malloc(bitmap->size)))
        return;
    memcpy(shared->file, bitmap->data, shared->file_size = bitmap->size);
    fv.fovea_picture_close(shared->picture);
    shared->picture = NULL;
}

mtmd_bitmap *mtmd_bitmap_init(uint32_t nx, uint32_t ny, const unsigned char *data) {
    fv_import();
    if (nx > INT_MAX || ny > INT_MAX)
        return FV_FAILED(NULL, "a picture of %ux%u is too large", nx, ny);
    if (!data)
        return new_bitmap((mtmd_bitmap){.width = nx, .height = ny});
    fovea_picture *picture;
    fovea_error error;
    if (fv.fovea_picture_from_pixels(data, (int)nx, (int)ny, 3, 0, &picture, &error) != FOVEA_OK)
        return FV_FAILED(NULL, "%s", error.message);
    return fv_bitmap_of(picture, data, (size_t)nx * ny * 3);
}

/* Callers expect no failure here; mtmd_tokenize refuses the bitmap. */
mtmd_bitmap *mtmd_bitmap_init_from_audio(size_t n_samples, const float *data) {
    fv_check_identity();
    (void)n_samples;
    (void)data;
    return new_bitmap((mtmd_bitmap){.is_audio = true});
}

#ifdef FV_HAS_mtmd_bitmap_init_lazy
mtmd_bitmap *mtmd_bitmap_init_lazy(const mtmd_context *ctx, const char *id, void *user_data,
                                   mtmd_bitmap_lazy_callback callback) {
    fv_check_identity();
    (void)ctx;
    mtmd_bitmap *bitmap = new_bitmap((mtmd_bitmap){.next_part = callback, .user = user_data});
    if (bitmap)
        mtmd_bitmap_set_id(bitmap, id);
    return bitmap;
}
#endif

void mtmd_bitmap_free(mtmd_bitmap *bitmap) {
    if (!bitmap)
        return;
    fv_release_picture(bitmap->shared);
    free(bitmap->data);
    free(bitmap->id);
    free(bitmap);
}

uint32_t mtmd_bitmap_get_nx(const mtmd_bitmap *bitmap) {
    return bitmap->width;
}

uint32_t mtmd_bitmap_get_ny(const mtmd_bitmap *bitmap) {
    return bitmap->height;
}

const unsigned char *mtmd_bitmap_get_data(const mtmd_bitmap *bitmap) {
    return bitmap->data;
}

size_t mtmd_bitmap_get_n_bytes(const mtmd_bitmap *bitmap) {
    return bitmap->size;
}

bool mtmd_bitmap_is_audio(const mtmd_bitmap *bitmap) {
    return bitmap->is_audio;
}

const char *mtmd_bitmap_get_id(const mtmd_bitmap *bitmap) {
    return bitmap->id ? bitmap->id : "";
}

/* If the id is lost the bitmap is spoilt too, as the prompt cache would take it for any other without one. */
void mtmd_bitmap_set_id(mtmd_bitmap *bitmap, const char *id) {
    char *copy = strdup(id ? id : "");
    free(bitmap->id);
    bitmap->id = copy;
    if (!copy)
        bitmap->width = bitmap->height = FV_OUT_OF_MEMORY(0);
}

#ifdef FV_HAS_mtmd_bitmap_set_is_video
void mtmd_bitmap_set_is_video(mtmd_bitmap *bitmap, bool is_video) {
    bitmap->is_video = is_video;
}
#endif
