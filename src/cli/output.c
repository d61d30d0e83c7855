#include "cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/kernel_files.h"

#define MOST_LINKS 40
#define MOST_NAME_ATTEMPTS 100
#define TEMPORARY_START ".fovea-"

/* Below, an int result is 0 or an errno value. */

typedef struct destination {
    char path[PATH_MAX];
    bool exists, in_place;
    mode_t permissions;
} destination;

/* A signal handler waits for a file that is being created, and none is created once it has begun. */
enum { UNUSED, CREATING, EXISTS };

typedef struct temporary {
    atomic_int state;
    char path[PATH_MAX];
} temporary;

static temporary temporaries[FV_MOST_WRITERS];
static atomic_bool dying;

static void remove_temporaries_and_die(int number) {
    dying = true;
    for (temporary *file = temporaries; file < temporaries + FV_MOST_WRITERS; file++) {
        int state = CREATING;
        while (state == CREATING)
            state = file->state;
        if (state == EXISTS)
            unlink(file->path);
    }
    raise(number);
    _exit(128 + number); /* the first process of a container does not die of its own signals */
}

void fv_output_handle_signals(void) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction clean_up = {.sa_handler = remove_temporaries_and_die,
                                       .sa_flags = SA_RESETHAND | SA_NODEFER};
    for (size_t i = 0; i < FV_COUNT(fatal); i++) {
        struct sigaction inherited;
        if (sigaction(fatal[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* nohup */
            sigaction(fatal[i], &clean_up, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

bool fv_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* `result`, of PATH_MAX bytes, becomes `name` as seen from the folder that holds `path`. */
static int beside(const char *path, const char *name, char *result) {
    const int kept = name[0] == '/' ? 0 : (int)(basename(path) - path);
    return snprintf(result, PATH_MAX, "%.*s%s", kept, path, name) < PATH_MAX ? 0 : ENAMETOOLONG;
}

/* Unlike realpath, this also follows a link whose target is yet to be made. */
static int follow_links(char *path) {
    for (int depth = 0; depth < MOST_LINKS; depth++) {
        char target[PATH_MAX], next[PATH_MAX];
        const ssize_t length = readlink(path, target, sizeof target - 1);
        if (length < 0)
            return 0;
        target[length] = '\0';
        if (beside(path, target, next))
            return ENAMETOOLONG;
        memcpy(path, next, strlen(next) + 1);
    }
    return ELOOP;
}

static int locate(const char *path, destination *found) {
    *found = (destination){.exists = false};
    if (beside("", path, found->path))
        return ENAMETOOLONG;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? follow_links(found->path) : errno;
    if (S_ISDIR(facts.st_mode))
        return EISDIR;
    if (access(path, W_OK) != 0) /* a rename would replace even a read-only file */
        return errno;
    found->exists = true;
    found->permissions = facts.st_mode & 0777;
    found->in_place = !S_ISREG(facts.st_mode) || facts.st_nlink == 0; /* /dev/fd/N may have no name */
    return found->in_place ? 0 : follow_links(found->path);
}

static int write_pieces(int descriptor, const fv_piece *pieces, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; done < pieces[i].size;) {
            const ssize_t written =
                write(descriptor, (const char *)pieces[i].bytes + done, pieces[i].size - done);
            if (written > 0)
                done += (size_t)written;
            else if (written == 0)
                return ENOSPC;
            else if (errno != EINTR)
                return errno;
        }
    }
    return 0;
}

/* Network file systems report a full disk only on closing. */
static int write_and_close(int descriptor, const fv_piece *pieces, size_t count) {
    const int failure = write_pieces(descriptor, pieces, count);
    return close(descriptor) != 0 && !failure ? errno : failure;
}

static int write_in_place(const char *path, const fv_piece *pieces, size_t count) {
    const int descriptor = open(path, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC);
    return descriptor < 0 ? errno : write_and_close(descriptor, pieces, count);
}

/* Returns a descriptor, or -1 with errno set. The name is short, as that of the output may be the longest
 * allowed; it can be taken by a killed run or by a process of another container. */
static int open_unused_name(const destination *target, temporary *file) {
    for (int attempt = 0; attempt < MOST_NAME_ATTEMPTS; attempt++) {
        char name[64];
        snprintf(name, sizeof name, TEMPORARY_START "%ld-%d.tmp", (long)getpid(),
                 (int)(file - temporaries) * MOST_NAME_ATTEMPTS + attempt);
        errno = beside(target->path, name, file->path);
        if (errno)
            return -1;
        const int descriptor =
            open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, target->exists ? 0600 : 0666);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
    return -1;
}

static temporary *claim_temporary(void) {
    for (size_t i = 0;; i = (i + 1) % FV_MOST_WRITERS) {
        int unused = UNUSED;
        if (atomic_compare_exchange_strong(&temporaries[i].state, &unused, CREATING))
            return &temporaries[i];
    }
}

/* Signals are held back meanwhile, or the handler would wait for its own thread. */
static int create_temporary(const destination *target, temporary **file, int *descriptor) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    *file = claim_temporary();
    errno = EINTR;
    *descriptor = dying ? -1 : open_unused_name(target, *file);
    const int failure = errno;
    (*file)->state = *descriptor < 0 ? UNUSED : EXISTS;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return *descriptor < 0 ? failure : 0;
}

/* Only a hint: it takes a quarter off the time of a large write. Not for a file that replaces another, where
 * it would stop ext4 from writing the data before the rename. */
static void reserve_space(int descriptor, const fv_piece *pieces, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    (void)fallocate(descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)size);
}

static int write_and_rename(const destination *target, const fv_piece *pieces, size_t count) {
    temporary *file;
    int descriptor;
    int failure = create_temporary(target, &file, &descriptor);
    if (descriptor < 0)
        return failure;
    if (target->exists)
        (void)fchmod(descriptor, target->permissions); /* some file systems have none */
    else
        reserve_space(descriptor, pieces, count);
    failure = write_and_close(descriptor, pieces, count);
    if (!failure && rename(file->path, target->path) != 0)
        failure = errno;
    if (failure)
        unlink(file->path);
    file->state = UNUSED;
    return failure;
}

static fovea_status to_status(int failure, fovea_error *error) {
    return failure ? FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(failure)) : FOVEA_OK;
}

fovea_status fv_output_check(const char *path, fovea_error *error) {
    destination target;
    FV_TRY(to_status(locate(path, &target), error));
    if (target.in_place)
        return FOVEA_OK;
    char folder[PATH_MAX];
    FV_TRY(to_status(beside(target.path, ".", folder), error));
    return to_status(access(folder, W_OK | X_OK) == 0 ? 0 : errno, error);
}

fovea_status fv_output_write(const char *path, const fv_piece *pieces, size_t count, fovea_error *error) {
    destination target;
    FV_TRY(to_status(locate(path, &target), error));
    if (target.in_place)
        return to_status(write_in_place(path, pieces, count), error);
    return to_status(write_and_rename(&target, pieces, count), error);
}

fovea_status fv_output_append(int descriptor, fv_piece piece, fovea_error *error) {
    return to_status(write_pieces(descriptor, &piece, 1), error);
}

fovea_status fv_output_make_folders(const char *folder, fovea_error *error) {
    if (access(folder, F_OK) == 0)
        return FOVEA_OK;
    for (size_t end = 0; folder[end];) {
        end += 1 + strcspn(folder + end + 1, "/");
        const fv_path start = fv_path_of("%.*s", (int)end, folder);
        if (access(start.text, F_OK) != 0 && mkdir(start.text, 0777) != 0 && errno != EEXIST)
            return to_status(errno, error);
    }
    return FOVEA_OK;
}

/* In a container, every run has the same process number. */
void fv_output_sweep(const char *folder) {
    DIR *listing = opendir(folder);
    for (const char *name; (name = fv_next_file(listing, TEMPORARY_START "[0-9]*-[0-9]*.tmp"));) {
        const char *number = name + strlen(TEMPORARY_START);
        const pid_t writer = (pid_t)fv_take_number(&number);
        if (writer == getpid() || (writer > 0 && kill(writer, 0) != 0 && errno == ESRCH))
            unlink(fv_path_of("%s/%s", folder, name).text);
    }
}

bool fv_output_is_hopeless(const fovea_error *error) {
    static const int of_the_disk[] = {ENOSPC, EDQUOT, EROFS, EIO, ENODEV, ENOTCONN, ESTALE};
    for (size_t i = 0; i < FV_COUNT(of_the_disk); i++)
        if (strcmp(error->message, strerror(of_the_disk[i])) == 0)
            return true;
    return false;
}

fovea_status fv_name_output(const char *path, fovea_status status, fovea_error *error) {
    if (status != FOVEA_OK)
        fv_add_context(error, "cannot write %s", path);
    return status;
}
