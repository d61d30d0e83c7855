/* A temporary folder for parsers that take paths. Names in it come from the targets, never from an input. */
#ifndef TESTS_FUZZ_SCRATCH_H
#define TESTS_FUZZ_SCRATCH_H

#include "fuzz.h"

/* Made at the first call and removed at exit. */
const char *fuzz_folder(void);
/* Lasts until the next call of any function here. */
const char *fuzz_path(const char *name);

/* These make the folders on the way. With no bytes or an empty target, `name` is absent afterwards. */
void fuzz_write(const char *name, fuzz_bytes bytes);
void fuzz_link(const char *name, const char *target);

int fuzz_open_descriptors(void);

#endif
