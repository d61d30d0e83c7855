#include "scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WATCHED_DESCRIPTORS = 64 };

static char folder[64], path[PATH_MAX];

static int remove_entry(const char *entry, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(entry);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, WATCHED_DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void) {
    if (!*folder) {
        snprintf(folder, sizeof folder, "%s/fovea-fuzz-XXXXXX",
                 access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

const char *fuzz_path(const char *name) {
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    return path;
}

static void clear(const char *name) {
    if (unlink(fuzz_path(name)) == 0)
        return;
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        REQUIRE(mkdir(path, 0700) == 0 || errno == EEXIST);
        *slash = '/';
    }
}

void fuzz_write(const char *name, fuzz_bytes bytes) {
    clear(name);
    if (bytes.size == 0)
        return;
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    REQUIRE(file >= 0 && write(file, bytes.data, bytes.size) == (ssize_t)bytes.size && close(file) == 0);
}

void fuzz_link(const char *name, const char *target) {
    clear(name);
    REQUIRE(!*target || symlink(target, path) == 0 || errno == ENAMETOOLONG);
}

int fuzz_open_descriptors(void) {
    struct pollfd all[WATCHED_DESCRIPTORS];
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        all[i] = (struct pollfd){.fd = i};
    REQUIRE(poll(all, WATCHED_DESCRIPTORS, 0) >= 0);
    int count = 0;
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        count += !(all[i].revents & POLLNVAL);
    return count;
}
