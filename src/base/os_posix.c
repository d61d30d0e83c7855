#include "base/os.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "base/arith.h"
#include "base/files.h"
#include "base/text.h"

#define CACHE_LINE 64
#define HUGE_PAGE (2 * FV_MIB)

_Static_assert(FV_PATH_SIZE >= PATH_MAX, "realpath writes up to PATH_MAX bytes");

static int errno_if(bool failed) {
    return failed ? errno : 0;
}

const char *fv_os_error_text(int failure) {
    return strerror(failure);
}

/* ---- Time ---- */

double fv_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static struct timespec to_timespec(double milliseconds) {
    const int64_t nanoseconds = (int64_t)fmin(fmax(milliseconds * 1e6, 0), 0x1p62);
    return (struct timespec){.tv_sec = nanoseconds / 1000000000, .tv_nsec = nanoseconds % 1000000000};
}

void fv_os_sleep(double milliseconds) {
    struct timespec left = to_timespec(milliseconds);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

/* ---- Threads ---- */

static sigset_t block_signals(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static void *run_thread(void *argument) {
    const fv_thread *thread = argument;
    thread->function(thread->argument);
    return NULL;
}

int fv_thread_start(fv_thread *thread, void (*function)(void *argument), void *argument) {
    thread->function = function;
    thread->argument = argument;
    const sigset_t before = block_signals();
    const int failure = pthread_create(&thread->handle, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

void fv_thread_join(fv_thread *thread) {
    pthread_join(thread->handle, NULL);
}

void fv_call_once(fv_once *once, void (*function)(void)) {
    pthread_once(once, function);
}

void fv_mutex_init(fv_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void fv_mutex_destroy(fv_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}

void fv_mutex_lock(fv_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void fv_mutex_unlock(fv_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void fv_condition_init(fv_condition *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void fv_condition_destroy(fv_condition *condition) {
    pthread_cond_destroy(condition);
}

void fv_condition_wait(fv_condition *condition, fv_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}

bool fv_condition_wait_until(fv_condition *condition, fv_mutex *mutex, double deadline) {
    const struct timespec end = to_timespec(deadline);
    return pthread_cond_timedwait(condition, mutex, &end) != ETIMEDOUT;
}

void fv_condition_signal(fv_condition *condition) {
    pthread_cond_signal(condition);
}

void fv_condition_broadcast(fv_condition *condition) {
    pthread_cond_broadcast(condition);
}

/* ---- Memory ---- */

void *fv_alloc_aligned(size_t size) {
    const bool huge = size >= HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, huge ? HUGE_PAGE : CACHE_LINE, FV_MAX(size, 1)) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (huge)
        madvise(block, size - size % HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return block;
}

void fv_free_aligned(void *block) {
    free(block);
}

bool fv_os_has_room_for(size_t size) {
    void *trial =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, size) == 0;
}

bool fv_os_address_space_is_capped(void) {
    struct rlimit cap;
    return getrlimit(RLIMIT_AS, &cap) == 0 && cap.rlim_cur != RLIM_INFINITY;
}

/* ---- Libraries ---- */

void *fv_os_load_library(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

bool fv_os_library_is_loaded(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        dlclose(library);
    return library != NULL;
}

typedef struct library_search {
    const char *name;
    char path[PATH_MAX];
} library_search;

static int match_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    library_search *search = context;
    return strstr(library->dlpi_name, search->name) &&
           snprintf(search->path, sizeof search->path, "%s", library->dlpi_name) > 0;
}

void fv_os_keep_library(const char *name) {
    library_search search = {.name = name};
    if (dl_iterate_phdr(match_library, &search))
        dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
}

bool fv_find_function(void *library, const char *name, void *function) {
    void *symbol = library ? dlsym(library, name) : NULL;
    memcpy(function, (const void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

/* ---- Files by their paths ---- */

const char *fv_os_split_root(const char *path, fv_path *root) {
    fv_path_format(root, "%s", path[0] == '/' ? "/" : "");
    return path + (path[0] == '/');
}

static locale_t unicode;

int fv_os_load_cases(void) {
    errno = 0;
    if (!unicode)
        unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    return !unicode && errno == ENOMEM ? ENOMEM : 0;
}

/* Upper case comes first, as it has one sigma. */
uint32_t fv_os_take_folded(const char **text) {
    const unsigned char first = (unsigned char)**text;
    if (first < 0x80)
        return (uint32_t)fv_ascii_lower(*(*text)++);
    locale_t before = uselocale(unicode);
    wchar_t letter;
    const size_t length = mbrtowc(&letter, *text, strnlen(*text, 4), &(mbstate_t){0});
    const bool is_letter = length >= 2 && length <= 4;
    const uint32_t folded = is_letter ? towlower(towupper((wint_t)letter)) : first;
    uselocale(before);
    *text += is_letter ? length : 1;
    return folded;
}

static fv_file_facts to_facts(const struct stat *status) {
    return (fv_file_facts){
        .kind = S_ISREG(status->st_mode)   ? FV_FILE_REGULAR
                : S_ISDIR(status->st_mode) ? FV_FILE_FOLDER
                                           : FV_FILE_OTHER,
        .size = (uint64_t)status->st_size,
        .device = status->st_dev,
        .number = status->st_ino,
        .modified = {status->st_mtim.tv_sec, status->st_mtim.tv_nsec},
        .changed = {status->st_ctim.tv_sec, status->st_ctim.tv_nsec},
        .permissions = status->st_mode & 0777,
        .owner = status->st_uid,
        .group = status->st_gid,
        .links = (unsigned)status->st_nlink,
    };
}

int fv_os_facts(const char *path, fv_file_facts *facts) {
    struct stat status;
    const int failure = errno_if(stat(path, &status) != 0);
    *facts = failure ? (fv_file_facts){0} : to_facts(&status);
    return failure;
}

int fv_os_link_facts(const char *path, fv_file_facts *facts) {
    struct stat status;
    const int failure = errno_if(lstat(path, &status) != 0);
    *facts = failure ? (fv_file_facts){0} : to_facts(&status);
    return failure;
}

int fv_os_access(const char *path, int rights) {
    _Static_assert(FV_MAY_EXIST == F_OK && FV_MAY_RUN == X_OK && FV_MAY_WRITE == W_OK && FV_MAY_READ == R_OK,
                   "the rights are access()'s");
    return errno_if(access(path, rights) != 0);
}

bool fv_os_exists(const char *path) {
    return access(path, F_OK) == 0;
}

int fv_os_replace(const char *from, const char *to) {
    return errno_if(rename(from, to) != 0);
}

int fv_os_remove(const char *path) {
    return errno_if(unlink(path) != 0);
}

int fv_os_make_link(const char *target, const char *path) {
    const int failure = errno_if(symlink(target, path) != 0);
    return failure == EPERM || failure == EOPNOTSUPP || failure == ENOSYS ? ENOTSUP : failure;
}

int fv_os_read_link(const char *path, fv_path *target) {
    const ssize_t length = readlink(path, target->text, sizeof target->text - 1);
    target->text[length > 0 ? length : 0] = '\0';
    return errno_if(length < 0);
}

int fv_os_real_path(const char *path, fv_path *resolved) {
    fv_path found;
    if (!realpath(path, found.text))
        return errno;
    memcpy(resolved->text, found.text, strlen(found.text) + 1);
    return 0;
}

/* ---- Folders ---- */

int fv_os_make_folder(const char *path, unsigned permissions) {
    return errno_if(mkdir(path, permissions) != 0);
}

int fv_os_remove_folder(const char *path) {
    return errno_if(rmdir(path) != 0);
}

int fv_os_make_temporary_folder(fv_path *path) {
    return errno_if(!mkdtemp(path->text));
}

int fv_os_list_folder(const char *path, fv_folder *folder) {
    *folder = (fv_folder){0};
    DIR *listing = opendir(path);
    if (!listing)
        return errno;
    int failure = 0;
    for (const struct dirent *entry; !failure;) {
        errno = 0;
        if (!(entry = readdir(listing)))
            break;
        failure = fv_folder_add(folder, entry->d_name, entry->d_type == DT_REG);
    }
    failure = fv_folder_finish(folder, failure ? failure : errno);
    closedir(listing);
    return failure;
}

/* ---- Open files ---- */

int fv_os_open(const char *path, int flags, int *file) {
    const int direction = !(flags & FV_OPEN_WRITE) ? O_RDONLY : flags & FV_OPEN_READ ? O_RDWR : O_WRONLY;
    const int all = direction | O_CLOEXEC | O_NOCTTY | (flags & FV_OPEN_CREATE ? O_CREAT : 0) |
                    (flags & FV_OPEN_NEW ? O_CREAT | O_EXCL : 0) | (flags & FV_OPEN_TRUNCATE ? O_TRUNC : 0) |
                    (flags & FV_OPEN_APPEND ? O_APPEND : 0) | (flags & FV_OPEN_AT_ONCE ? O_NONBLOCK : 0);
    do
        *file = open(path, all, flags & FV_OPEN_PRIVATE ? 0600 : 0666);
    while (*file < 0 && errno == EINTR);
    return errno_if(*file < 0);
}

int fv_os_open_temporary(fv_path *path, int *file) {
    *file = mkostemp(path->text, O_CLOEXEC);
    return errno_if(*file < 0);
}

int fv_os_close(int file) {
    return errno_if(file != FV_NO_FILE && close(file) != 0);
}

int fv_os_file_facts(int file, fv_file_facts *facts) {
    struct stat status;
    const int failure = errno_if(fstat(file, &status) != 0);
    *facts = failure ? (fv_file_facts){0} : to_facts(&status);
    return failure;
}

int fv_os_read(int file, void *bytes, size_t size, size_t *got) {
    ssize_t count;
    do
        count = read(file, bytes, size);
    while (count < 0 && errno == EINTR);
    *got = count > 0 ? (size_t)count : 0;
    return errno_if(count < 0);
}

int fv_os_read_at(int file, uint64_t offset, void *bytes, size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        const ssize_t count = pread(file, (char *)bytes + *got, size - *got, (off_t)(offset + *got));
        if (count > 0)
            *got += (size_t)count;
        else if (count == 0)
            break;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int fv_os_write(int file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(file, (const char *)bytes + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return ENOSPC;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static int wait_for(int file, short event, double milliseconds) {
    int ready;
    do
        ready = poll(&(struct pollfd){.fd = file, .events = event}, 1, (int)milliseconds);
    while (ready < 0 && errno == EINTR);
    return ready == 0 ? ETIMEDOUT : errno_if(ready < 0);
}

/* The wait comes first, as a pipe that has had no writer yet reads as ended. */
int fv_os_read_within(int file, double milliseconds, void *bytes, size_t size, size_t *got) {
    int failure;
    do {
        failure = wait_for(file, POLLIN, milliseconds);
        if (!failure)
            failure = fv_os_read(file, bytes, size, got);
    } while (failure == EAGAIN);
    return failure;
}

int fv_os_write_within(int file, double milliseconds, const void *bytes, size_t size) {
    int failure = 0;
    for (size_t done = 0; !failure && done < size;) {
        const ssize_t count = write(file, (const char *)bytes + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            failure = ENOSPC;
        else
            failure = errno == EAGAIN || errno == EINTR ? wait_for(file, POLLOUT, milliseconds) : errno;
    }
    return failure;
}

void fv_os_unmap(void *bytes, size_t size) {
    munmap(bytes, size);
}

int fv_os_truncate(int file, uint64_t size) {
    return errno_if(ftruncate(file, (off_t)size) != 0);
}

int fv_os_sync(int file) {
    return errno_if(fsync(file) != 0);
}

uint64_t fv_os_free_bytes(int file) {
    struct statvfs disk;
    return fstatvfs(file, &disk) == 0 && disk.f_blocks ? (uint64_t)disk.f_bfree * disk.f_frsize : UINT64_MAX;
}

int fv_os_set_permissions(int file, unsigned permissions) {
    return errno_if(fchmod(file, permissions) != 0);
}

int fv_os_set_owner(int file, unsigned owner, unsigned group) {
    return errno_if(fchown(file, owner, group) != 0);
}

int fv_os_lock(int file, fv_lock_kind kind, bool wait) {
    const struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    int failure;
    do
        failure = errno_if(kind == FV_LOCK_FLOCK ? flock(file, wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0
                                                 : fcntl(file, wait ? F_SETLKW : F_SETLK, &whole) != 0);
    while (failure == EINTR);
    return failure == EACCES && kind == FV_LOCK_FCNTL ? EWOULDBLOCK : failure;
}

bool fv_os_is_terminal(int file) {
    return isatty(file);
}

int fv_os_terminal_columns(int file) {
    struct winsize window;
    return ioctl(file, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

int fv_os_occupy_standard_streams(void) {
    for (int stream = FV_STDIN; stream <= FV_STDERR; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == FV_STDIN ? O_WRONLY : O_RDONLY) < 0)
            return errno;
    return 0;
}

/* ---- The environment ---- */

const char *fv_os_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int fv_os_set_variable(const char *name, const char *value) {
    return errno_if((value ? setenv(name, value, 1) : unsetenv(name)) != 0);
}

int fv_os_current_folder(fv_path *path) {
    return errno_if(!getcwd(path->text, sizeof path->text));
}

int fv_os_home_folder(fv_path *path) {
    const char *home = fv_os_variable("HOME");
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    return home ? fv_path_format(path, "%s", home) : ENOENT;
}

int fv_os_cache_folder(fv_path *path) {
    const char *named = fv_os_variable("XDG_CACHE_HOME");
    if (named && fv_path_is_absolute(named))
        return fv_path_format(path, "%s", named);
    const int failure = fv_os_home_folder(path);
    return failure ? failure : fv_path_format(path, "%s/.cache", path->text);
}

const char *fv_os_temporary_folder(void) {
    const char *named = fv_os_variable("TMPDIR");
    return named ? named : "/tmp";
}

/* ---- Processes ---- */

int64_t fv_os_process_id(void) {
    return getpid();
}

bool fv_os_process_exists(int64_t id) {
    return id > 0 && id == (pid_t)id && (kill((pid_t)id, 0) == 0 || errno != ESRCH);
}

static void (*clean_up_at_signal)(void);

static void clean_up_and_die(int number) {
    clean_up_at_signal();
    raise(number);
    _exit(128 + number); /* the first process of a container does not die of its own signals */
}

void fv_os_handle_signals(void (*clean_up)(void)) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction action = {.sa_handler = clean_up_and_die, .sa_flags = SA_RESETHAND | SA_NODEFER};
    clean_up_at_signal = clean_up;
    for (size_t i = 0; i < FV_COUNT(fatal); i++) {
        struct sigaction inherited;
        if (sigaction(fatal[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* nohup */
            sigaction(fatal[i], &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void fv_os_without_signals(void (*function)(void *argument), void *argument) {
    const sigset_t before = block_signals();
    function(argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
