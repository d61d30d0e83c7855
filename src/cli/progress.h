#ifndef FV_CLI_PROGRESS_H
#define FV_CLI_PROGRESS_H

#include <stdint.h>

/* A fovea_settings.progress callback: a bar when stderr is a terminal, else a few lines for each file. */
void fv_show_progress(void *user, const char *file, uint64_t done, uint64_t total);

#endif
