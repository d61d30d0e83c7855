#ifndef FV_BASE_TEXT_H
#define FV_BASE_TEXT_H

#include <string.h>

/* The length of the UTF-8 byte-order mark that Windows programs put first, or 0. */
static inline size_t fv_byte_order_mark(const char *text, size_t size) {
    return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

#endif
