/* Finds the pictures in a folder and all below it, in the order of their names' bytes. */
#ifndef FV_CLI_ENCODE_WALK_H
#define FV_CLI_ENCODE_WALK_H

#include <stdbool.h>
#include <sys/stat.h>

#include "fovea.h"

/* Each after a space. */
extern const char fv_picture_extensions[];

typedef struct fv_walker {
    /* Asked before a folder is entered or a file is taken. */
    fovea_status (*is_new)(void *context, const char *path, bool *fresh, fovea_error *error);
    /* Gets a regular file with its facts, or else an errno value for something that could not be read. */
    fovea_status (*take)(void *context, const char *path, const struct stat *facts, int trouble,
                         fovea_error *error);
    void *context;
    uint64_t output_folder; /* its identity; what lies there is not counted as ignored */
    size_t ignored;
} fv_walker;

/* `folder` is a clean path. Links are followed, except those back to a folder that is being walked. */
fovea_status fv_walk(fv_walker *walker, const char *folder, fovea_error *error);

#endif
