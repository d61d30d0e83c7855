#ifndef FV_IMAGE_EXIF_H
#define FV_IMAGE_EXIF_H

#include <stddef.h>
#include <stdint.h>

#define FV_UPRIGHT 1
#define FV_EXIF_PREFIX "Exif\0"
#define FV_EXIF_PREFIX_SIZE sizeof(FV_EXIF_PREFIX)

/* The orientation, 1 to 8, in an EXIF block with or without its prefix. A block that is damaged or holds
 * none gives FV_UPRIGHT: bad metadata does not spoil good pixels. */
int fv_exif_orientation(const uint8_t *exif, size_t size);

#endif
