/* Where the rows of each picture go, settled before the model is loaded. */
#ifndef FV_CLI_TARGETS_H
#define FV_CLI_TARGETS_H

#include "cli/command.h"
#include "cli/formats.h"

typedef struct fv_targets {
    fv_format format;
    const char *folder; /* NULL when the output is one file; it may not exist yet */
    char **paths;       /* one for each picture, none of them an input; only /dev/null repeats */
    int count;
} fv_targets;

/* From the operands, --output, --format and --model. Free `targets` after a failure too. */
fovea_status fv_targets_choose(const fv_arguments *arguments, fv_targets *targets, fovea_error *error);
void fv_targets_free(fv_targets *targets);

#endif
