#include "cli/encode/paths.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "cli/encode/table.h"

static int append_part(char *path, const char *part, size_t length) {
    size_t end = strcmp(path, ".") == 0 ? 0 : strlen(path);
    if (end + 1 + length >= PATH_MAX)
        return ENAMETOOLONG;
    if (end && path[end - 1] != '/')
        path[end++] = '/';
    memcpy(path + end, part, length);
    path[end + length] = '\0';
    return 0;
}

static int resolve(char *path) {
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return errno;
    memcpy(path, resolved, strlen(resolved) + 1);
    return 0;
}

int fv_clean_path(const char *path, char *clean) {
    memcpy(clean, path[0] == '/' ? "/" : ".", 2);
    int failure = path[0] ? 0 : ENOENT;
    while (!failure && *(path += strspn(path, "/"))) {
        const size_t length = strcspn(path, "/");
        if (length != 1 || path[0] != '.')
            failure = append_part(clean, path, length);
        if (!failure && length == 2 && memcmp(path, "..", 2) == 0)
            failure = resolve(clean);
        path += length;
    }
    return failure;
}

int fv_join_path(const char *folder, const char *path, char *joined) {
    const char *start = path[0] == '/' ? path : folder;
    const size_t length = strlen(start);
    if (length >= PATH_MAX)
        return ENAMETOOLONG;
    memcpy(joined, start, length + 1);
    return start == path || strcmp(path, ".") == 0 ? 0 : append_part(joined, path, strlen(path));
}

const char *fv_path_below(const char *folder, const char *path) {
    const size_t length = folder[1] ? strlen(folder) : 0;
    if (strncmp(folder, path, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

void fv_cut_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        slash[slash == path] = '\0';
    else
        memcpy(path, ".", 2);
}

const char *fv_find_extension(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot == name ? NULL : dot;
}

int fv_whole_characters(const char *name, size_t length, size_t most) {
    int kept = (int)FV_MIN(length, most);
    while (kept > 0 && (name[kept] & 0xc0) == 0x80)
        kept--;
    return kept;
}

uint64_t fv_file_identity(const struct stat *facts) {
    return fv_hash_number(fv_hash_number(0, facts->st_dev), facts->st_ino);
}

/* Not the inode's number, which FAT and many FUSE file systems make up anew at each mount. */
uint64_t fv_file_stamp(const struct stat *facts) {
    const int64_t numbers[] = {facts->st_size, facts->st_mtim.tv_sec, facts->st_mtim.tv_nsec,
                               facts->st_ctim.tv_sec, facts->st_ctim.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < FV_COUNT(numbers); i++)
        stamp = fv_hash_number(stamp, (uint64_t)numbers[i]);
    return stamp;
}
