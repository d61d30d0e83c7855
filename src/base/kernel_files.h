/* Reading /sys and /proc, where any file may be missing. Paths are given as for printf. */
#ifndef FV_BASE_KERNEL_FILES_H
#define FV_BASE_KERNEL_FILES_H

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct fv_path {
    char text[PATH_MAX];
} fv_path;

typedef struct fv_line {
    char text[64];
} fv_line;

/* Empty if it would be too long, so that it opens nothing. */
fv_path fv_path_of(const char *format, ...) FV_PRINTF(1);

/* The caller's to free. NULL if the file cannot be read. */
char *fv_kernel_text(fv_path path);
/* The start of the first line; empty if the file cannot be read. */
fv_line fv_kernel_line(fv_path path);
/* The last part of a link's target; empty if there is none. */
fv_line fv_kernel_link(fv_path path);
/* The decimal number that is the file's first line, or -1. */
int64_t fv_kernel_number(fv_path path);

/* The next name that matches the shell pattern. At the end, closes `folder`, which may be NULL. */
const char *fv_next_file(DIR *folder, const char *pattern);

/* Takes decimal digits. -1 if there are none or too many. */
int64_t fv_take_number(const char **text);
/* -1 unless all of `text` is a number. */
int64_t fv_whole_number(const char *text);

#endif
