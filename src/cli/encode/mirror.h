/* The output names of a data set: "a/cat.jpg" below the root gives "a/cat.jpg.npy". A name depends on its
 * picture's path alone, so other pictures may come and go. */
#ifndef FV_CLI_ENCODE_MIRROR_H
#define FV_CLI_ENCODE_MIRROR_H

#include <locale.h>
#include <stdint.h>

/* In the output folder, for the journal and the list of failures. */
#define FV_STATE_FOLDER ".fovea"

/* Writes the name, of at most PATH_MAX bytes, for a picture's path below the root. Variant 0 is the plain
 * name; each other has a tag of its own: "a/cat.jpg~1f0c93ab.npy". Returns 0 or ENAMETOOLONG. */
int fv_mirror_name(const char *picture, const char *extension, int variant, char *name);

/* The same for names that differ only in case. `unicode` may be 0, and then only ASCII is folded. */
uint64_t fv_caseless_hash(const char *name, locale_t unicode);

#endif
