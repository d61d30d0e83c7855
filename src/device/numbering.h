/* What `Vulkan1` and `CUDA0` mean to ggml. */
#ifndef FV_DEVICE_NUMBERING_H
#define FV_DEVICE_NUMBERING_H

#include "device/cards.h"

typedef struct fv_numbering {
    int entries[FV_MAX_ENTRIES]; /* by number */
    int count;
} fv_numbering;

fv_numbering fv_number_devices(const fv_topology *topology, const fv_cards *cards, fovea_backend api);

/* "Vulkan" or "CUDA", as it stands before the number. */
const char *fv_api_title(fovea_backend api);

#endif
