/* A HEIC or AVIF file, as far as fovea reads it itself. */
#include "fuzz.h"
#include "image/heif_sizes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const fv_heif_size largest = fv_heif_largest_size(data, size);
    REQUIRE((largest.width == 0) == (largest.height == 0));
    return 0;
}
