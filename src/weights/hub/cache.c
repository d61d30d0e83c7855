#include "weights/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_NAME_PART = 96 };

const char *fv_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool fv_is_hex(const char *text, size_t length) {
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

/* Joins three parts, with a leading "~" as the home folder: service files and .env files leave it unexpanded.
 */
static fovea_status expand(const char *start, const char *middle, const char *leaf, fv_path path,
                           fovea_error *error) {
    if (start[0] != '~' || (start[1] && start[1] != '/'))
        return fv_format_path(path, error, "%s%s%s", start, middle, leaf);
    const char *home = fv_variable("HOME");
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    if (!home)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "there is no home folder for the cache; set HF_HOME");
    return fv_format_path(path, error, "%s%s%s%s", home, start + 1, middle, leaf);
}

fovea_status fv_hub_location(const char *variable, const char *leaf, fv_path path, fovea_error *error) {
    const char *exact = fv_variable(variable), *home = fv_variable("HF_HOME"),
               *caches = fv_variable("XDG_CACHE_HOME");
    if (exact)
        return expand(exact, "", "", path, error);
    if (home)
        return expand(home, "/", leaf, path, error);
    return expand(caches ? caches : "~/.cache", "/huggingface/", leaf, path, error);
}

/* "--" is refused because it separates the parts in the folder's name. */
static bool is_name_part(const char *part, size_t length) {
    return length > 0 && length <= MAX_NAME_PART && !memmem(part, length, "--", 2);
}

fovea_status fv_cache_locate(const char *name, fv_repository *repository, const char **file,
                             fovea_error *error) {
    const int owner_length = (int)strspn(name, FV_NAME_CHARACTERS);
    const char *model = name + owner_length + (name[owner_length] == '/');
    const int model_length = (int)strspn(model, FV_NAME_CHARACTERS);
    const char *rest = model + model_length;
    if (!is_name_part(name, owner_length) || !is_name_part(model, model_length) || (*rest && *rest != '/') ||
        !fv_stays_inside(name))
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT,
                       "a hub model is named hf:OWNER/NAME or hf:OWNER/NAME/FILE");
    *file = *rest ? rest + 1 : NULL;
    snprintf(repository->id, sizeof repository->id, "%.*s", (int)(rest - name), name);
    const char *variable = fv_variable("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE";
    fv_path root;
    FV_TRY(fv_hub_location(variable, "hub", root, error));
    FV_TRY(fv_format_path(repository->folder, error, "%s/models--%.*s--%.*s", root, owner_length, name,
                          model_length, model));
    return fv_format_path(repository->locks, error, "%s/.locks/%s", root, fv_base_name(repository->folder));
}

fovea_status fv_cache_select(fv_repository *repository, const char *commit, fovea_error *error) {
    if (!commit || !fv_is_hex(commit, FV_COMMIT_LENGTH))
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server gave no valid commit");
    memcpy(repository->commit, commit, sizeof repository->commit);
    return fv_format_path(repository->snapshot, error, "%s/snapshots/%s", repository->folder, commit);
}

bool fv_cache_select_main(fv_repository *repository) {
    fv_path path;
    char *commit;
    size_t size;
    if (fv_format_path(path, NULL, "%s/refs/main", repository->folder) != FOVEA_OK ||
        fv_read_file(path, 256, &commit, &size, NULL) != FOVEA_OK)
        return false;
    commit[strcspn(commit, "\r\n")] = '\0';
    const bool valid = fv_cache_select(repository, commit, NULL) == FOVEA_OK;
    free(commit);
    return valid;
}

fovea_status fv_cannot_write(const char *path, fovea_error *error) {
    const bool full = errno == ENOSPC || errno == EDQUOT;
    return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot write %s: %s%s", path, strerror(errno),
                   full ? "; " FV_FULL_DISK_ADVICE : "");
}

fovea_status fv_write_all(int descriptor, const char *path, const void *bytes, size_t size,
                          fovea_error *error) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return fv_cannot_write(path, error);
    }
    return FOVEA_OK;
}

static fovea_status make_parents(const char *path, fovea_error *error) {
    fv_path parent;
    FV_TRY(fv_format_path(parent, error, "%s", path));
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0777) != 0 && errno != EEXIST)
            return fv_cannot_write(parent, error);
        *slash = '/';
    }
    return FOVEA_OK;
}

static fovea_status write_text(const char *path, const char *text, fovea_error *error) {
    FV_TRY(make_parents(path, error));
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fv_cannot_write(path, error);
    const fovea_status status = fv_write_all(descriptor, path, text, strlen(text), error);
    return close(descriptor) != 0 && status == FOVEA_OK ? fv_cannot_write(path, error) : status;
}

static fovea_status absence_mark(const fv_repository *repository, const char *file, fv_path path,
                                 fovea_error *error) {
    return fv_format_path(path, error, "%s/.no_exist/%s/%s", repository->folder, repository->commit, file);
}

bool fv_cache_known_absent(const fv_repository *repository, const char *file) {
    fv_path path;
    return absence_mark(repository, file, path, NULL) == FOVEA_OK && access(path, F_OK) == 0;
}

fovea_status fv_cache_mark_absent(const fv_repository *repository, const char *file, fovea_error *error) {
    fv_path path;
    FV_TRY(absence_mark(repository, file, path, error));
    return access(path, F_OK) == 0 ? FOVEA_OK : write_text(path, "", error);
}

static fovea_status take_lock(const fv_repository *repository, const char *name,
                              const fovea_settings *settings, int *lock, fovea_error *error) {
    fv_path path;
    FV_TRY(fv_format_path(path, error, "%s/%s.lock", repository->locks, name));
    FV_TRY(make_parents(path, error));
    for (;;) {
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (*lock < 0)
            return fv_cannot_write(path, error);
        /* Any other failure means a file system without locks, where the checksum is the only guard. */
        if (flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            fv_log(settings, FOVEA_LOG_WARNING, "waiting for another download of %s", repository->id);
            while (flock(*lock, LOCK_EX) != 0 && errno == EINTR) {
            }
        }
        struct stat facts;
        if (fstat(*lock, &facts) != 0 || facts.st_nlink > 0)
            return FOVEA_OK;
        close(*lock); /* its last holder deleted it, as Python's filelock may */
    }
}

static fovea_status replace_main(const fv_repository *repository, fovea_error *error) {
    fv_path draft, path;
    FV_TRY(fv_format_path(path, error, "%s/refs/main", repository->folder));
    FV_TRY(fv_format_path(draft, error, "%s/main.incomplete", repository->folder));
    FV_TRY(make_parents(path, error));
    FV_TRY(write_text(draft, repository->commit, error));
    return rename(draft, path) == 0 ? FOVEA_OK : fv_cannot_write(path, error);
}

fovea_status fv_cache_set_main(const fv_repository *repository, fovea_error *error) {
    fv_repository current = *repository;
    if (fv_cache_select_main(&current) && strcmp(current.commit, repository->commit) == 0)
        return FOVEA_OK;
    int lock = -1;
    FV_TRY(take_lock(repository, "main", NULL, &lock, error));
    const fovea_status status = replace_main(repository, error);
    close(lock);
    return status;
}

fovea_status fv_cache_lock_blob(const fv_repository *repository, const char *etag,
                                const fovea_settings *settings, fv_path blob, int *lock, fovea_error *error) {
    if (!etag[0] || etag[0] == '.' || etag[strspn(etag, FV_NAME_CHARACTERS)])
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server gave no valid ETag");
    FV_TRY(fv_format_path(blob, error, "%s/blobs/%s", repository->folder, etag));
    FV_TRY(make_parents(blob, error));
    return take_lock(repository, etag, settings, lock, error);
}

fovea_status fv_cache_link(const fv_repository *repository, const char *blob, const char *file,
                           fovea_error *error) {
    fv_path path, target, shallower;
    FV_TRY(fv_format_path(path, error, "%s/%s", repository->snapshot, file));
    FV_TRY(fv_format_path(target, error, "../../blobs/%s", fv_base_name(blob)));
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/')) {
        memcpy(shallower, target, sizeof shallower);
        FV_TRY(fv_format_path(target, error, "../%s", shallower));
    }
    FV_TRY(make_parents(path, error));
    unlink(path); /* a link whose blob was deleted */
    if (symlink(target, path) == 0)
        return FOVEA_OK;
    const bool no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS; /* exFAT, some shares */
    return no_links && rename(blob, path) == 0 ? FOVEA_OK : fv_cannot_write(path, error);
}
