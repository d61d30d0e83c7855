/* From llama.cpp's parameters and FOVEA_* variables to libfovea's settings. The variables win. */
#ifndef FV_MTMD_SETTINGS_H
#define FV_MTMD_SETTINGS_H

#include "devices.h"

/* `settings` may point into `device`. Logs a failure. */
bool fv_settings_for(const struct mtmd_context_params *params, fovea_settings *settings,
                     fv_card_list *device);

#endif
