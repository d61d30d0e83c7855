/* The paths of a data set. A clean path has no empty part, no "." or ".." and no slash at its end; the
 * current folder is ".". Buffers hold PATH_MAX bytes, and an int result is 0 or an errno value. */
#ifndef FV_CLI_ENCODE_PATHS_H
#define FV_CLI_ENCODE_PATHS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Links stay unresolved, except before a "..", where only the file system knows the meaning. */
int fv_clean_path(const char *path, char *clean);
/* The clean `path` as seen from `folder`; an absolute one stays as it is. */
int fv_join_path(const char *folder, const char *path, char *joined);

/* For clean absolute paths: the rest of `path`, "" for `folder` itself, or NULL if it lies elsewhere. */
const char *fv_path_below(const char *folder, const char *path);
void fv_cut_last_part(char *path);

/* The last dot of a file name, unless it starts the name. */
const char *fv_find_extension(const char *name);
/* At most `most` of the first `length` bytes, never ending inside a UTF-8 character. */
int fv_whole_characters(const char *name, size_t length, size_t most);

/* Names a file whatever the path to it. */
uint64_t fv_file_identity(const struct stat *facts);
/* Changes when the file is written or replaced, even by a tool that restores its date. */
uint64_t fv_file_stamp(const struct stat *facts);

#endif
