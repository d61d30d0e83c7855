#ifndef FV_CLI_ENCODE_STDIN_H
#define FV_CLI_ENCODE_STDIN_H

#include "fovea.h"

#define FV_MOST_STDIN_MIB 2048

/* Reads all of stdin, which holds a `thing`. `*bytes` has a NUL after its end, and is the caller's to free
 * after a failure too. */
fovea_status fv_read_stdin(const char *thing, char **bytes, size_t *size, fovea_error *error);

#endif
