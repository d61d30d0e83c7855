#ifndef FV_BASE_CLOCK_H
#define FV_BASE_CLOCK_H

#include <time.h>

static inline double fv_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

#endif
