#ifndef FV_MTMD_LOG_H
#define FV_MTMD_LOG_H

#include <stdbool.h>

#include "fovea.h"

#define FV_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))
#define FV_WITHOUT_FOVEA "run without fovea to use llama.cpp's own encoder"
#define FV_BATCH_TOO_SMALL "this model reads a picture's %zu tokens at once; set -b and -ub to at least that"

/* Straight to stderr, whatever the program's log level. */
void fv_announce(const char *format, ...) FV_FORMAT(1);
/* To the program's log, or to stderr if it has set none. */
void fv_log_error(const char *format, ...) FV_FORMAT(1);
/* For fovea_settings.log. */
void fv_log_from_library(void *user, fovea_log_level level, const char *line);

/* return FV_FAILED(result, "..."). A macro, so that analysers see the value. */
#define FV_FAILED(result, ...) (fv_log_error(__VA_ARGS__), (result))
#define FV_OUT_OF_MEMORY(result) FV_FAILED(result, "out of memory")

#endif
