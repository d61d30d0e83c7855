/* Reading a file that lies in memory. */
#ifndef FV_IMAGE_BYTES_H
#define FV_IMAGE_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* An unsigned number of one to four bytes. */
static inline uint32_t fv_read_uint(const uint8_t *at, int size, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < size; i++)
        value = value << 8 | at[big_endian ? i : size - 1 - i];
    return value;
}

/* The source behind a codec's read callback. */
typedef struct fv_stream {
    const uint8_t *bytes;
    size_t size;
    uint64_t position; /* may lie past the end */
    bool cut;          /* a read asked for more than there was */
} fv_stream;

static inline size_t fv_stream_read(fv_stream *stream, void *target, size_t count) {
    const size_t left = stream->position < stream->size ? stream->size - stream->position : 0;
    if (count > left) {
        stream->cut = true;
        count = left;
    }
    if (count > 0)
        memcpy(target, stream->bytes + stream->position, count);
    stream->position += count;
    return count;
}

#endif
