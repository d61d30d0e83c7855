#ifndef FV_MTMD_BITMAP_H
#define FV_MTMD_BITMAP_H

#include <stdatomic.h>

#include "imports.h"

/* A picture, shared by its bitmap and by the chunks that outlive it. */
typedef struct fv_shared_picture {
    atomic_int holders;
    fovea_picture *picture; /* NULL while only the file is kept */
    unsigned char *file;
    size_t file_size;
    /* The rows of all tiles, from one encode. Kept here because slots take turns between their pictures. */
    float *tile_rows;
    uint64_t encoded_by; /* the name of the context that made them */
} fv_shared_picture;

/* Both accept NULL. */
fv_shared_picture *fv_hold_picture(fv_shared_picture *shared);
void fv_release_picture(fv_shared_picture *shared);

typedef int fv_next_part(size_t index, void *user, mtmd_bitmap **bitmap, char **text);

struct mtmd_bitmap {
    uint32_t width, height;
    fv_shared_picture *shared; /* NULL for a placeholder, which only has a size */
    unsigned char *data;
    size_t size;
    char *id;
    bool is_audio, is_video;
    fv_next_part *next_part; /* of a lazy bitmap */
    void *user;
};

/* Takes `picture`, also on failure, and copies the `size` bytes that it was made from. */
mtmd_bitmap *fv_bitmap_of(fovea_picture *picture, const unsigned char *source, size_t size);

/* A slot keeps its prompt's chunks, and so every picture of a chat. Of a large one this keeps only the file,
 * which `bitmap` must have been made from. */
void fv_keep_file_if_large(mtmd_bitmap *bitmap);

#endif
