#include "cli/encode/stdin.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

fovea_status fv_read_stdin(const char *thing, char **bytes, size_t *size, fovea_error *error) {
    *bytes = NULL;
    *size = 0;
    for (size_t capacity = FV_MIB; capacity <= FV_MOST_STDIN_MIB * FV_MIB; capacity *= 2) {
        char *grown = realloc(*bytes, capacity);
        if (!grown)
            return FV_FAIL(error, FOVEA_ERROR_MEMORY, "out of memory for the %s", thing);
        *bytes = grown;
        *size += fread(*bytes + *size, 1, capacity - *size, stdin);
        if (ferror(stdin))
            return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
        if (*size < capacity) {
            (*bytes)[*size] = '\0';
            return FOVEA_OK;
        }
    }
    return FV_FAIL(error, FOVEA_ERROR_LIMIT, "the limit for a %s on stdin is %d MiB", thing,
                   FV_MOST_STDIN_MIB);
}
