/* Buffered reading from the start of a file, which never passes its end. */
#ifndef FV_WEIGHTS_CURSOR_H
#define FV_WEIGHTS_CURSOR_H

#include "weights/catalog.h"

/* Set `file` and `error`, and zero the rest. */
typedef struct fv_cursor {
    const fv_weight_file *file;
    fovea_error *error;
    uint64_t position, window_start, window_end;
    char window[16384];
} fv_cursor;

/* Fails unless `count` items of `size` bytes are left. */
fovea_status fv_cursor_expect(const fv_cursor *cursor, uint64_t count, size_t size);
fovea_status fv_cursor_skip(fv_cursor *cursor, uint64_t count, size_t size);
fovea_status fv_cursor_read(fv_cursor *cursor, void *bytes, size_t size);
/* A little-endian unsigned integer of up to 8 bytes. */
fovea_status fv_cursor_number(fv_cursor *cursor, size_t size, uint64_t *number);

#endif
