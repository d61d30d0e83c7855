/* Where the rows of each picture go, settled before the weights are loaded. */
#ifndef FV_CLI_ENCODE_TARGETS_H
#define FV_CLI_ENCODE_TARGETS_H

#include "cli/encode/dataset.h"
#include "cli/formats.h"

/* No output is an input, and only /dev/null takes more than one picture. */
typedef struct fv_targets {
    fv_format format;
    const char *out;
    bool is_folder; /* it may not exist yet */
    char **paths;   /* for pictures on the command line that go to a folder */
    size_t count;
    fv_dataset *dataset;     /* for a data set that goes to one */
    size_t finished;         /* its pictures that an earlier run encoded, and that have left the inputs */
    char failures[PATH_MAX]; /* the file that lists them; empty for none */
} fv_targets;

/* Fills a zeroed `targets`. Free it after a failure too. */
fovea_status fv_targets_choose(const fv_arguments *arguments, const fovea_settings *settings,
                               fv_inputs *inputs, fv_targets *targets, fovea_error *error);
void fv_targets_free(fv_targets *targets);

/* On any thread. The path takes PATH_MAX bytes. */
void fv_targets_path(const fv_targets *targets, const fv_inputs *inputs, size_t index, char *path);

#endif
