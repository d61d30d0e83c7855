#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"

static fovea_status read_to_end(int descriptor, size_t limit, char **bytes, size_t *size,
                                fovea_error *error) {
    struct stat facts;
    const size_t expected = fstat(descriptor, &facts) == 0 ? (size_t)facts.st_size : 0;
    size_t capacity = 0;
    while (expected <= limit && *size <= limit) {
        if (*size == capacity) {
            capacity = FV_MIN(FV_MAX(expected, 2 * capacity + 4096), limit) + 1;
            char *grown = realloc(*bytes, capacity);
            if (!grown)
                return FV_NO_MEMORY(error, "the file's contents");
            *bytes = grown;
        }
        const ssize_t got = read(descriptor, *bytes + *size, capacity - *size);
        if (got == 0) {
            (*bytes)[*size] = '\0';
            return FOVEA_OK;
        }
        if (got > 0)
            *size += (size_t)got;
        else if (errno != EINTR)
            return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
    }
    return FV_FAIL(error, FOVEA_ERROR_FILE, "the file is larger than %zu bytes", limit);
}

fovea_status fv_read_file(const char *path, size_t limit, char **bytes, size_t *size, fovea_error *error) {
    *bytes = NULL;
    *size = 0;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
    const fovea_status status = read_to_end(descriptor, limit, bytes, size, error);
    close(descriptor);
    if (status != FOVEA_OK) {
        free(*bytes);
        *bytes = NULL;
    }
    return status;
}
