/* Paths, folders and reads, as the readers and the hub need them. */
#ifndef FV_WEIGHTS_FILES_H
#define FV_WEIGHTS_FILES_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

typedef char fv_path[PATH_MAX];

#define FV_CUT_SHORT "the file is cut short; download it again"

/* Fails rather than truncates. */
fovea_status fv_format_path(fv_path path, fovea_error *error, const char *format, ...) FV_PRINTF(3);
const char *fv_base_name(const char *path);
bool fv_ends_with(const char *text, const char *ending);
/* A relative path with no empty, "." or ".." part, backslash or control character. */
bool fv_stays_inside(const char *name);
/* Follows links. */
bool fv_exists_in(const char *folder, const char *name);

/* A listing is a JSON object used as an ordered set: its keys are file names. This one is sorted. */
fovea_status fv_list_folder(const char *folder, json_t **listing, fovea_error *error);
/* Counts the names that pass `test`, and writes as many as fit to `text` as "a, b, c". */
size_t fv_join_names(json_t *listing, bool (*test)(const char *name), char *text, size_t size);

/* Reads exactly `size` bytes. */
fovea_status fv_read_at(int descriptor, uint64_t offset, void *bytes, size_t size, fovea_error *error);

#endif
