#include "fuzz.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void fuzz_fail(const char *file, int line, const char *property) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
    abort();
}

fuzz_bytes fuzz_take_part(fuzz_bytes *input) {
    const uint8_t *end = memmem(input->data, input->size, FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
    const fuzz_bytes part = {input->data, end ? (size_t)(end - input->data) : input->size};
    const size_t taken = part.size + (end ? strlen(FUZZ_SEPARATOR) : 0);
    *input = (fuzz_bytes){input->data + taken, input->size - taken};
    return part;
}

uint8_t fuzz_take_byte(fuzz_bytes *input) {
    if (input->size == 0)
        return 0;
    input->size--;
    return *input->data++;
}

void *fuzz_allocate(size_t size) {
    void *block = calloc(size ? size : 1, 1);
    REQUIRE(block);
    return block;
}

char *fuzz_text(fuzz_bytes bytes) {
    const size_t length = strnlen((const char *)bytes.data, bytes.size);
    return memcpy(fuzz_allocate(length + 1), bytes.data, length);
}

void fuzz_check_error(fovea_status status, const fovea_error *error) {
    if (status == FOVEA_OK)
        return;
    REQUIRE(error->status == status && status != FOVEA_ERROR_MEMORY);
    REQUIRE(error->message[0] && memchr(error->message, 0, sizeof error->message));
    for (const char *c = error->message; *c; c++)
        REQUIRE(!iscntrl((unsigned char)*c));
}
