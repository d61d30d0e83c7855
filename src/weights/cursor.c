#include "weights/cursor.h"

#include <string.h>

#include "base/arith.h"
#include "weights/files.h"

fovea_status fv_cursor_expect(const fv_cursor *cursor, uint64_t count, size_t size) {
    uint64_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > cursor->file->size - cursor->position)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "the header is damaged, or " FV_CUT_SHORT);
    return FOVEA_OK;
}

fovea_status fv_cursor_skip(fv_cursor *cursor, uint64_t count, size_t size) {
    FV_TRY(fv_cursor_expect(cursor, count, size));
    cursor->position += count * size;
    return FOVEA_OK;
}

static fovea_status move_window(fv_cursor *cursor) {
    const size_t size = FV_MIN(sizeof cursor->window, cursor->file->size - cursor->position);
    FV_TRY(fv_read_at(cursor->file->descriptor, cursor->position, cursor->window, size, cursor->error));
    cursor->window_start = cursor->position;
    cursor->window_end = cursor->position + size;
    return FOVEA_OK;
}

fovea_status fv_cursor_read(fv_cursor *cursor, void *bytes, size_t size) {
    FV_TRY(fv_cursor_expect(cursor, size, 1));
    for (size_t done = 0; done < size;) {
        if (cursor->position >= cursor->window_end)
            FV_TRY(move_window(cursor));
        const size_t taken = FV_MIN(size - done, cursor->window_end - cursor->position);
        memcpy((char *)bytes + done, cursor->window + (cursor->position - cursor->window_start), taken);
        cursor->position += taken;
        done += taken;
    }
    return FOVEA_OK;
}

fovea_status fv_cursor_number(fv_cursor *cursor, size_t size, uint64_t *number) {
    *number = 0;
    return fv_cursor_read(cursor, number, size);
}
