/* A file that lists names: one a line, or each ended by NUL. */
#ifndef FV_CLI_ENCODE_LIST_FILE_H
#define FV_CLI_ENCODE_LIST_FILE_H

#include <stdbool.h>

#include "fovea.h"

typedef fovea_status fv_name_taker(void *context, const char *name, fovea_error *error);

/* Hands over each name as it stands, but for blanks at the end of a line. The path "-" is stdin. */
fovea_status fv_read_list(const char *path, bool nul_ended, fv_name_taker *take, void *context,
                          fovea_error *error);

/* Whether the name comes back unchanged from a line of its own. */
bool fv_fits_a_line(const char *name);

#endif
