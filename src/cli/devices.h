#ifndef FV_CLI_DEVICES_H
#define FV_CLI_DEVICES_H

#include "device/topology.h"

/* Prints the rows of Strata's --list-devices, and returns the exit status. */
int fv_list_devices(void);

/* The device memory that the model of this name needs. */
fovea_status fv_measure_need(const char *name, const fovea_settings *settings, fv_need *need,
                             fovea_error *error);

#endif
