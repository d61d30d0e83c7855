/* A preloaded library that runs a program again and again, each time with another fault.
 * tests/support/faults.py drives it. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include <dlfcn.h>
#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))

/* Declares `next`, the function that this library's `name` hides. */
#define NEXT(name)                                                                                           \
    static __typeof__(name) *next;                                                                           \
    if (!next)                                                                                               \
    *(void **)&next = dlsym(RTLD_NEXT, #name)

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_MEMORY,     /* allocations, mappings and new threads */
    FAULT_OWN_MEMORY, /* those that the program asks for itself, and not its libraries */
    FAULT_DISK,       /* calls that need room on the disk */
    FAULT_KILL,       /* SIGKILL during those calls */
    FAULT_CAP         /* RLIMIT_AS */
} fault_kind;

/* Calls count only on a thread that is exposed. Returns whether it was before. */
bool fault_expose_thread(bool exposed);

/* Counts a call of this kind, and tells whether it is one that is to fail. */
bool fault_strikes(fault_kind kind);

#endif
