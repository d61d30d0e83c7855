/* What the fuzz targets share. Each NAME_fuzz.c is one target. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fovea.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *property);
#define REQUIRE(property) ((property) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #property))

typedef struct fuzz_bytes {
    const uint8_t *data;
    size_t size;
} fuzz_bytes;

/* An input that stands for several files or settings has this between them. */
#define FUZZ_SEPARATOR "\n--\n"

/* These take from the front of `input`. After its end they give nothing, and 0. */
fuzz_bytes fuzz_take_part(fuzz_bytes *input);
uint8_t fuzz_take_byte(fuzz_bytes *input);

/* These are the caller's to free, and have no room to spare, so that a read past the end is seen. */
void *fuzz_allocate(size_t size);
char *fuzz_text(fuzz_bytes bytes);

/* A failure has its status and one line of text. Memory never runs out here, so none may say that it did. */
void fuzz_check_error(fovea_status status, const fovea_error *error);

#endif
