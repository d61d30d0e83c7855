/* Devices as text for people, and for Strata. */
#ifndef FV_CLI_DEVICE_TABLE_H
#define FV_CLI_DEVICE_TABLE_H

#include "device/choose.h"

/* Every entry, the winner marked, and why the others lost. A choice that failed has no winner. */
void fv_print_device_table(const fv_topology *topology, const fv_choice *choice);

/* One row for each card: name, address, type, memory, description. */
void fv_print_gpu_rows(const fv_topology *topology, const fv_request *request);

#endif
