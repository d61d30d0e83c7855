/* Files that are written whole or not at all. Messages give the cause alone; the caller names the file. */
#ifndef FV_CLI_OUTPUT_H
#define FV_CLI_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>

#include "fovea.h"

/* The threads that may be in fv_output_write at once. */
#define FV_MOST_WRITERS 16

typedef struct fv_piece {
    const void *bytes;
    size_t size;
} fv_piece;

/* Turns SIGPIPE and SIGXFSZ into write errors, and makes an interruption remove the unfinished files. */
void fv_output_handle_signals(void);

/* Whether `path` could be written or created now, for failing before costly work. */
fovea_status fv_output_check(const char *path, fovea_error *error);

/* Writes a temporary file beside `path` and renames it. A symbolic link is followed, an old file passes its
 * permissions on, and a device or a pipe is written in place. Nothing is synced to the disk. */
fovea_status fv_output_write(const char *path, const fv_piece *pieces, size_t count, fovea_error *error);

/* Both exist and are one file, by whatever names. */
bool fv_same_file(const char *first, const char *second);

#endif
