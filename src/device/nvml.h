/* What NVIDIA's management library says of its cards. It is opened at run time. */
#ifndef FV_DEVICE_NVML_H
#define FV_DEVICE_NVML_H

#include <sys/types.h>

#include "device/topology.h"

typedef struct fv_nvml_card {
    fv_pci pci;
    fv_uuid uuid;
    fv_answer display, engine;
    int64_t free_mib; /* card-wide, or FV_UNKNOWN_MIB */
} fv_nvml_card;

typedef struct fv_nvml_cards {
    fv_nvml_card cards[FV_MAX_ENTRIES];
    int count;
} fv_nvml_cards;

#define FV_NVML_LIBRARY "libnvidia-ml.so.1"

/* No cards without the library. The process `self` does not count as an engine. */
void fv_read_nvml(pid_t self, fv_nvml_cards *cards);

#endif
