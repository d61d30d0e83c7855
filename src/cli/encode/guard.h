/* Keeps outputs from overwriting a picture or the model, by whatever path. */
#ifndef FV_CLI_ENCODE_GUARD_H
#define FV_CLI_ENCODE_GUARD_H

#include "cli/encode/inputs.h"
#include "cli/encode/table.h"

/* Fills a zeroed table with the identities of the inputs. Free it after a failure too. */
fovea_status fv_guard_inputs(const fv_inputs *inputs, const char *model, fv_table *guarded,
                             fovea_error *error);

/* Refuses `output` if it is one of them. `facts` gets those of the output, with a mode of 0 if it is absent.
 */
fovea_status fv_guard_check(const fv_table *guarded, const char *output, struct stat *facts,
                            fovea_error *error);

#endif
