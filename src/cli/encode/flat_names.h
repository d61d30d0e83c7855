#ifndef FV_CLI_ENCODE_FLAT_NAMES_H
#define FV_CLI_ENCODE_FLAT_NAMES_H

#include "cli/encode/inputs.h"

/* Names the outputs of pictures on the command line: "a/cat.jpg" gives "FOLDER/cat.npy", and a later cat
 * "FOLDER/cat-2.npy". Each of `paths` is the caller's to free. False when memory runs out. */
bool fv_name_flat(const fv_inputs *inputs, const char *folder, const char *extension, char **paths);

#endif
