/* The library's two ways to open a model, with its name before any complaint about its files. */
#ifndef FV_CLI_OPENING_H
#define FV_CLI_OPENING_H

#include "fovea.h"

fovea_status fv_open_model(const char *name, const fovea_settings *settings, fovea_model **model,
                           fovea_error *error);
fovea_status fv_open_encoder(const char *name, const fovea_settings *settings, fovea_encoder **encoder,
                             fovea_error *error);

#endif
