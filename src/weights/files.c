#include "weights/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

fovea_status fv_format_path(fv_path path, fovea_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(path, sizeof(fv_path), format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "a path is too long: %.100s...", path);
    return FOVEA_OK;
}

const char *fv_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool fv_ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcasecmp(text + length - tail, ending) == 0;
}

bool fv_stays_inside(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f || *c == '\\')
            return false;
    for (;;) {
        const size_t length = strcspn(name, "/");
        if (length <= 2 && strspn(name, ".") == length)
            return false;
        if (!name[length])
            return true;
        name += length + 1;
    }
}

bool fv_exists_in(const char *folder, const char *name) {
    fv_path path;
    return fv_format_path(path, NULL, "%s/%s", folder, name) == FOVEA_OK && access(path, F_OK) == 0;
}

/* Leaves out ".", ".." and the "._NAME" twins that macOS writes. */
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

fovea_status fv_list_folder(const char *folder, json_t **listing, fovea_error *error) {
    *listing = NULL;
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
    json_t *names = json_object();
    bool complete = names != NULL;
    for (int i = 0; i < count; i++) {
        complete = complete && json_object_set_new_nocheck(names, entries[i]->d_name, json_true()) == 0;
        free(entries[i]);
    }
    free((void *)entries);
    if (!complete) {
        json_decref(names);
        return FV_NO_MEMORY(error, "a folder's names");
    }
    *listing = names;
    return FOVEA_OK;
}

size_t fv_join_names(json_t *listing, bool (*test)(const char *name), char *text, size_t size) {
    size_t count = 0;
    const char *name;
    json_t *unused;
    text[0] = '\0';
    json_object_foreach (listing, name, unused) {
        if (!test(name))
            continue;
        const size_t used = strlen(text);
        snprintf(text + used, size - used, "%s%s", count++ ? ", " : "", name);
    }
    return count;
}

fovea_status fv_read_at(int descriptor, uint64_t offset, void *bytes, size_t size, fovea_error *error) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return FV_FAIL(error, FOVEA_ERROR_MODEL, FV_CUT_SHORT);
        else if (errno != EINTR)
            return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
    }
    return FOVEA_OK;
}
