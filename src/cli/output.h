/* Files that are written whole or not at all. Messages give the cause alone; the caller names the file. */
#ifndef FV_CLI_OUTPUT_H
#define FV_CLI_OUTPUT_H

#include <stdbool.h>
#include <stddef.h>

#include "fovea.h"

/* The threads that may be in fv_output_write at once. */
#define FV_MOST_WRITERS 64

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

/* To the end of an open file, which a failure may leave with a part of the piece. */
fovea_status fv_output_append(int descriptor, fv_piece piece, fovea_error *error);

/* Makes `folder` and the missing ones above it. */
fovea_status fv_output_make_folders(const char *folder, fovea_error *error);

/* Removes the temporary files that killed processes left in `folder`. Not while this one is writing. */
void fv_output_sweep(const char *folder);

/* Whether a failure above will meet every other file too: the disk is full, read-only or gone. */
bool fv_output_is_hopeless(const fovea_error *error);

/* Returns `status`, and if it is a failure, makes the message "cannot write PATH: CAUSE". */
fovea_status fv_name_output(const char *path, fovea_status status, fovea_error *error);

/* Both exist and are one file, by whatever names. */
bool fv_same_file(const char *first, const char *second);

#endif
