/* The sizes that a HEIC or AVIF file gives its codecs. libheif reports the size that the container declares,
 * but allocates by these, which may be any others. */
#ifndef FV_IMAGE_HEIF_SIZES_H
#define FV_IMAGE_HEIF_SIZES_H

#include <stddef.h>
#include <stdint.h>

typedef struct fv_heif_size {
    uint32_t width, height;
} fv_heif_size;

static inline uint64_t fv_heif_pixels(fv_heif_size size) {
    return (uint64_t)size.width * size.height;
}

/* The largest among HEVC parameter sets, AV1 sequence headers, grids and overlays; 0 by 0 without any. */
fv_heif_size fv_heif_largest_size(const uint8_t *bytes, size_t size);

#endif
