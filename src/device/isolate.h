/* Asks a driver in a child process, so that one that crashes or hangs takes nothing else down. */
#ifndef FV_DEVICE_ISOLATE_H
#define FV_DEVICE_ISOLATE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct fv_isolated {
    const char *library; /* the driver's */
    void (*ask)(void *data);
    void *data; /* plain data, which `ask` reads and changes */
    size_t size;

    pid_t child; /* 0 without one */
    int done;    /* readable once the child has ended or answered */
    void *shared;
    double deadline;
} fv_isolated;

/* A library that the process has loaded already is asked at once and in place: it has proved itself, and
 * drivers do not survive a fork. */
void fv_isolated_start(fv_isolated *question);
/* NULL if `data` holds the answer. Otherwise "crashed" or "did not answer in time", and `data` is unchanged.
 */
const char *fv_isolated_await(fv_isolated *question);
/* Until then the child keeps its cards awake, which spares this process waking them again. */
void fv_isolated_end(fv_isolated *question);

#endif
