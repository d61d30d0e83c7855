/* An EXIF block. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "image/exif.h"

static int orientation_behind_prefix(const uint8_t *data, size_t size) {
    uint8_t *block = fuzz_allocate(FV_EXIF_PREFIX_SIZE + size);
    memcpy(block, FV_EXIF_PREFIX, FV_EXIF_PREFIX_SIZE);
    memcpy(block + FV_EXIF_PREFIX_SIZE, data, size);
    const int orientation = fv_exif_orientation(block, FV_EXIF_PREFIX_SIZE + size);
    free(block);
    return orientation;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const int orientation = fv_exif_orientation(data, size);
    REQUIRE(orientation >= 1 && orientation <= 8);
    REQUIRE(orientation_behind_prefix(data, size) == orientation);
    /* A cut may lose the orientation, but never gives another. */
    for (size_t cut = 1; cut <= size; cut *= 2) {
        const int after_cut = orientation_behind_prefix(data, size - cut);
        REQUIRE(after_cut == orientation || after_cut == FV_UPRIGHT);
    }
    return 0;
}
