#include "cli/encode/walk.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/encode/paths.h"
#include "cli/encode/table.h"
#include "cli/progress.h"
#include "cli/report.h"

const char fv_picture_extensions[] =
    " .jpg .jpeg .jpe .jfif .png .webp .gif .bmp .tif .tiff .heic .heif .hif .avif";

/* A folder that is being walked. Its names are read at once, so that no descriptor stays open. */
typedef struct level {
    struct dirent **entries;
    int count, next;
    size_t path_length;
    uint64_t identity;
    bool is_output; /* or below it */
} level;

typedef struct walk {
    fv_walker *walker;
    char path[PATH_MAX]; /* of the deepest level */
    level *levels;
    size_t depth, capacity;
} walk;

static bool has_picture_extension(const char *name) {
    const char *extension = fv_find_extension(name), *known = fv_picture_extensions;
    for (; extension && (known = strcasestr(known, extension)); known++)
        if (known[strlen(extension)] <= ' ')
            return true;
    return false;
}

/* Unlike alphasort, the same in every locale. */
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static fovea_status enter(walk *self, const char *path, fovea_error *error) {
    fv_walker *walker = self->walker;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return walker->take(walker->context, path, NULL, errno, error);
    level own = {.path_length = strlen(path), .identity = fv_file_identity(&facts)};
    own.is_output = own.identity == walker->output_folder;
    for (size_t i = 0; i < self->depth; i++) {
        if (self->levels[i].identity == own.identity) {
            fv_erase_status();
            fv_print_line(stderr, "fovea: warning: %s leads back to a folder above it, and is left out",
                          path);
            return FOVEA_OK;
        }
        own.is_output |= self->levels[i].is_output;
    }
    level *levels = fv_make_room(self->levels, self->depth, &self->capacity, sizeof *levels);
    if (!levels)
        return FV_NO_MEMORY(error, "the list of folders");
    self->levels = levels;
    own.count = scandir(path, &own.entries, is_child, by_bytes);
    if (own.count < 0)
        return walker->take(walker->context, path, NULL, errno, error);
    levels[self->depth++] = own;
    memcpy(self->path, path, own.path_length + 1);
    return FOVEA_OK;
}

static void leave(walk *self) {
    const level *own = &self->levels[--self->depth];
    for (int i = own->next; i < own->count; i++)
        free(own->entries[i]);
    free(own->entries);
    if (self->depth)
        self->path[own[-1].path_length] = '\0';
}

/* Hidden names are what tools leave behind: .git, thumbnails, and the ._cat.jpg of macOS. */
static fovea_status visit(walk *self, const struct dirent *entry, fovea_error *error) {
    fv_walker *walker = self->walker;
    const bool named_as_picture = has_picture_extension(entry->d_name);
    const bool counts = !self->levels[self->depth - 1].is_output;
    if (entry->d_name[0] == '.' || (entry->d_type == DT_REG && !named_as_picture)) {
        walker->ignored += counts;
        return FOVEA_OK;
    }
    char path[PATH_MAX];
    if (fv_join_path(self->path, entry->d_name, path) != 0)
        return walker->take(walker->context, self->path, NULL, ENAMETOOLONG, error);
    struct stat facts;
    const bool found = stat(path, &facts) == 0;
    const int trouble = errno;
    if (found && !S_ISDIR(facts.st_mode) && !(S_ISREG(facts.st_mode) && named_as_picture)) {
        walker->ignored += counts; /* and not marked as seen, as a list may still name it */
        return FOVEA_OK;
    }
    bool fresh;
    FV_TRY(walker->is_new(walker->context, path, &fresh, error));
    if (!fresh)
        return FOVEA_OK;
    if (!found) /* a broken link may stand for a whole disk that is not mounted */
        return walker->take(walker->context, path, NULL, trouble, error);
    return S_ISDIR(facts.st_mode) ? enter(self, path, error)
                                  : walker->take(walker->context, path, &facts, 0, error);
}

fovea_status fv_walk(fv_walker *walker, const char *folder, fovea_error *error) {
    walk self = {.walker = walker};
    fovea_status status = enter(&self, folder, error);
    while (self.depth) {
        level *own = &self.levels[self.depth - 1];
        if (status != FOVEA_OK || own->next == own->count) {
            leave(&self);
            continue;
        }
        struct dirent *entry = own->entries[own->next++];
        status = visit(&self, entry, error);
        free(entry);
    }
    free(self.levels);
    return status;
}
