/* A disk that is full, or a SIGKILL, at a call that changes files. As on a network file system, the lack of
 * room may show only at fsync or close, and then part of what was written is lost. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults.h"

/* The C library's headers name parameters in a way that is reserved for them. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

enum { MOST_DESCRIPTORS = 1024 };

static atomic_bool is_watched[MOST_DESCRIPTORS]; /* opened with O_CREAT */
static atomic_size_t unsynced_bytes[MOST_DESCRIPTORS];

static bool is_full(void) {
    if (fault_strikes(FAULT_KILL))
        raise(SIGKILL);
    if (!fault_strikes(FAULT_DISK))
        return false;
    errno = ENOSPC;
    return true;
}

static bool watches(int descriptor) {
    return descriptor >= 0 && descriptor < MOST_DESCRIPTORS && is_watched[descriptor];
}

/* The file keeps its size, and ends in zeros. Like a sector, they start at a multiple of 8. */
static bool loses_writes(int descriptor) {
    const size_t bytes = watches(descriptor) ? atomic_exchange(&unsynced_bytes[descriptor], 0) : 0;
    if (!bytes || !is_full())
        return false;
    const off_t size = lseek(descriptor, 0, SEEK_END);
    if (ftruncate(descriptor, (size - (off_t)(bytes + 1) / 2) / 8 * 8) == 0 &&
        ftruncate(descriptor, size) == 0)
        errno = ENOSPC;
    return true;
}

EXPORTED int open64(const char *path, int flags, ...) {
    NEXT(open64);
    if (!(flags & O_CREAT))
        return next(path, flags, 0666);
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    const int descriptor = is_full() ? -1 : next(path, flags, mode);
    if (descriptor >= 0 && descriptor < MOST_DESCRIPTORS)
        is_watched[descriptor] = true;
    return descriptor;
}

EXPORTED ssize_t write(int descriptor, const void *bytes, size_t size) {
    NEXT(write);
    if (!watches(descriptor))
        return next(descriptor, bytes, size);
    if (fault_strikes(FAULT_KILL) && next(descriptor, bytes, size / 2) >= 0)
        raise(SIGKILL);
    if (fault_strikes(FAULT_DISK)) {
        errno = ENOSPC;
        return -1;
    }
    unsynced_bytes[descriptor] += size;
    return next(descriptor, bytes, size);
}

EXPORTED int fsync(int descriptor) {
    return loses_writes(descriptor) ? -1 : 0; /* the real one only takes time */
}

EXPORTED int close(int descriptor) {
    NEXT(close);
    const bool lost = loses_writes(descriptor);
    if (watches(descriptor))
        is_watched[descriptor] = false;
    return next(descriptor) != 0 || lost ? -1 : 0;
}

EXPORTED int fallocate64(int descriptor, int mode, off64_t offset, off64_t size) {
    NEXT(fallocate64);
    return is_full() ? -1 : next(descriptor, mode, offset, size);
}

EXPORTED int mkdir(const char *path, mode_t mode) {
    NEXT(mkdir);
    return is_full() ? -1 : next(path, mode);
}

EXPORTED int rename(const char *from, const char *to) {
    NEXT(rename);
    return is_full() ? -1 : next(from, to);
}

EXPORTED int symlink(const char *target, const char *path) {
    NEXT(symlink);
    return is_full() ? -1 : next(target, path);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
