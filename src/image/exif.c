/* An EXIF block is a small TIFF file: a byte order, the offset of a directory, and there a count followed by
 * entries of tag (2 bytes), type (2), count (4) and value (4). */
#include "image/exif.h"

#include "image/bytes.h"

enum { HEADER_SIZE = 8, ENTRY_SIZE = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

static int entry_orientation(const uint8_t *entry, bool big_endian) {
    const uint32_t type = fv_read_uint(entry + 2, 2, big_endian);
    if ((type != TYPE_SHORT && type != TYPE_LONG) || fv_read_uint(entry + 4, 4, big_endian) != 1)
        return FV_UPRIGHT;
    const uint32_t value = fv_read_uint(entry + 8, type == TYPE_SHORT ? 2 : 4, big_endian);
    return value >= 1 && value <= 8 ? (int)value : FV_UPRIGHT;
}

int fv_exif_orientation(const uint8_t *exif, size_t size) {
    while (size >= FV_EXIF_PREFIX_SIZE && memcmp(exif, FV_EXIF_PREFIX, FV_EXIF_PREFIX_SIZE) == 0) {
        exif += FV_EXIF_PREFIX_SIZE;
        size -= FV_EXIF_PREFIX_SIZE;
    }
    if (size < HEADER_SIZE)
        return FV_UPRIGHT;
    const bool big_endian = memcmp(exif, "MM\0*", 4) == 0;
    if (!big_endian && memcmp(exif, "II*\0", 4) != 0)
        return FV_UPRIGHT;
    size_t at = fv_read_uint(exif + 4, 4, big_endian);
    if (at > size - 2)
        return FV_UPRIGHT;
    uint32_t entries = fv_read_uint(exif + at, 2, big_endian);
    for (at += 2; entries > 0 && size - at >= ENTRY_SIZE; entries--, at += ENTRY_SIZE)
        if (fv_read_uint(exif + at, 2, big_endian) == TAG_ORIENTATION)
            return entry_orientation(exif + at, big_endian);
    return FV_UPRIGHT;
}
