#ifndef FV_BASE_FILE_H
#define FV_BASE_FILE_H

#include "base/error.h"

/* Reads a whole file, pipe or /proc entry of at most `limit` bytes. `*bytes` has a NUL after its end and is
 * the caller's to free. The message gives the cause alone; the caller names the file. */
fovea_status fv_read_file(const char *path, size_t limit, char **bytes, size_t *size, fovea_error *error);

#endif
