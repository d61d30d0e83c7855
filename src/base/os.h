/* All calls to the operating system. os_posix.c implements them, with os_linux.c for what POSIX lacks;
 * on Windows the files in windows/ do.
 *
 * Paths are UTF-8 where the system cares. Those that come from here are divided by '/' on every system, and
 * /dev/null, /dev/stdin, /dev/stdout and /dev/stderr work on every system. A result of type int is 0 or an
 * errno value, unless its comment says otherwise. Interrupted calls are retried. */
#ifndef FV_BASE_OS_H
#define FV_BASE_OS_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- What differs between systems ---- */

#ifdef _WIN32
#define FV_WINDOWS 1
#define FV_SEPARATORS "/\\"
#define FV_PROGRAM_SUFFIX ".exe"
#define EDQUOT 1001
#define ESTALE 1002
typedef void *fv_thread_handle;
/* Windows' own three are each one pointer, and start as zero. */
typedef struct fv_mutex {
    void *state;
} fv_mutex, fv_condition, fv_once;
#define FV_MUTEX_INIT                                                                                        \
    { 0 }
#define FV_ONCE_INIT FV_MUTEX_INIT
#else
#include <pthread.h>
#define FV_WINDOWS 0
#define FV_SEPARATORS "/"
#define FV_PROGRAM_SUFFIX ""
typedef pthread_t fv_thread_handle;
typedef pthread_mutex_t fv_mutex;
typedef pthread_cond_t fv_condition;
typedef pthread_once_t fv_once;
#define FV_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define FV_ONCE_INIT PTHREAD_ONCE_INIT
#endif

/* As strerror, but in words that fit this system. */
const char *fv_os_error_text(int failure);

/* ---- Time ---- */

/* A monotonic clock. Deadlines below are readings of it, and may be INFINITY. */
double fv_milliseconds(void);
void fv_os_sleep(double milliseconds);

/* ---- Threads ---- */

typedef struct fv_thread {
    fv_thread_handle handle;
    void (*function)(void *argument);
    void *argument;
} fv_thread;

/* `thread` must stay where it is until joined. It takes no signals: those belong to the host's threads. */
int fv_thread_start(fv_thread *thread, void (*function)(void *argument), void *argument);
void fv_thread_join(fv_thread *thread);
void fv_call_once(fv_once *once, void (*function)(void));

void fv_mutex_init(fv_mutex *mutex);
void fv_mutex_destroy(fv_mutex *mutex);
void fv_mutex_lock(fv_mutex *mutex);
void fv_mutex_unlock(fv_mutex *mutex);

void fv_condition_init(fv_condition *condition);
void fv_condition_destroy(fv_condition *condition);
void fv_condition_wait(fv_condition *condition, fv_mutex *mutex);
/* False once the deadline has passed. Like the plain wait, it may return true without a signal. */
bool fv_condition_wait_until(fv_condition *condition, fv_mutex *mutex, double deadline);
void fv_condition_signal(fv_condition *condition);
void fv_condition_broadcast(fv_condition *condition);

/* ---- Processors ---- */

/* The logical processors that this thread may run on. */
int fv_os_processors(void);
/* The physical cores among them. `root` goes before /proc and /sys: "" outside tests. */
int fv_os_cores(const char *root);
/* The whole processors that a container's quota allows, rounded up. INT_MAX without one. */
int fv_os_processor_quota(const char *root);
/* Of one core; 0 if unknown. */
size_t fv_os_level2_cache_bytes(void);
/* Asks for the use of AMX. That holds for the whole process, and enlarges its signal frames. */
bool fv_os_allow_amx(void);

/* ---- Memory ---- */

/* Not zeroed; aligned to a cache line. Large blocks ask for huge pages, which makes their first touch several
 * times faster. Not for free(). */
void *fv_alloc_aligned(size_t size);
void fv_free_aligned(void *block);
/* Whether the process could map this much more at the moment. */
bool fv_os_has_room_for(size_t size);
bool fv_os_address_space_is_capped(void);

/* ---- Libraries ---- */

/* NULL if it cannot be loaded. It stays for the life of the process, as drivers leave threads behind. */
void *fv_os_load_library(const char *name);
bool fv_os_library_is_loaded(const char *name);
/* Keeps a library of any version for the life of the process, if it is loaded. Not on Windows. */
void fv_os_keep_library(const char *name);
/* Sets the function pointer at `function`, which ISO C allows no cast to. `library` may be NULL. */
bool fv_find_function(void *library, const char *name, void *function);

/* ---- Files by their paths ---- */

#define FV_PATH_SIZE 4096

/* base/files.h makes and takes these apart. */
typedef struct fv_path {
    char text[FV_PATH_SIZE];
} fv_path;

/* Sets `root` to where an absolute path starts: "/", and on Windows "C:/" or "//server/share/". It is "" for
 * a relative one. Returns the rest of `path`. */
const char *fv_os_split_root(const char *path, fv_path *root);

/* Loads the tables of Unicode's cases. One thread at a time. */
int fv_os_load_cases(void);
/* Moves past one UTF-8 character, or one byte if there is none, and gives it in a form that is the same for
 * all its cases. Without the tables, only ASCII may be folded. */
uint32_t fv_os_take_folded(const char **text);

typedef enum fv_file_kind { FV_FILE_OTHER, FV_FILE_REGULAR, FV_FILE_FOLDER } fv_file_kind;

typedef struct fv_file_time {
    int64_t seconds, nanoseconds;
} fv_file_time;

typedef struct fv_file_facts {
    fv_file_kind kind;
    uint64_t size;
    uint64_t device, number; /* together they name the file, whatever the path to it */
    fv_file_time modified;   /* a program can set this one */
    fv_file_time changed;    /* but not this one */
    unsigned permissions;    /* as for chmod: 0 to 0777 */
    unsigned owner, group;
    unsigned links; /* 0 for an open file that was deleted */
} fv_file_facts;

enum {
    FV_MAY_EXIST = 0,
    FV_MAY_RUN = 1,
    FV_MAY_WRITE = 2,
    FV_MAY_READ = 4
}; /* to run a folder is to enter */

/* These three follow links. */
int fv_os_facts(const char *path, fv_file_facts *facts);
int fv_os_access(const char *path, int rights);
bool fv_os_exists(const char *path);
/* Of a link itself. */
int fv_os_link_facts(const char *path, fv_file_facts *facts);
/* Whether the files on the disk of `path` are known to keep their numbers. FAT and many network and FUSE file
 * systems make up new ones at each mount. */
bool fv_os_file_numbers_last(const char *path);

/* Puts `from` in the place of `to` in one step, whether or not that exists. Windows cannot while `to` is
 * open, even in this process: EBUSY, after a short wait. */
int fv_os_replace(const char *from, const char *to);
/* Not for folders. Safe in a signal's clean-up. */
int fv_os_remove(const char *path);
/* ENOTSUP where the file system has no symbolic links, and on Windows, where they take a privilege. */
int fv_os_make_link(const char *target, const char *path);
int fv_os_read_link(const char *path, fv_path *target);
/* Absolute, and without links. `path` may lie in `resolved`. */
int fv_os_real_path(const char *path, fv_path *resolved);

/* ---- Folders ---- */

int fv_os_make_folder(const char *path, unsigned permissions);
int fv_os_remove_folder(const char *path);
/* Replaces the XXXXXX at the end of `path`, and makes a folder of that name for this user alone. */
int fv_os_make_temporary_folder(fv_path *path);

typedef struct fv_folder_entry {
    char *name;
    bool is_regular; /* false also where only fv_os_facts can tell */
} fv_folder_entry;

typedef struct fv_folder {
    fv_folder_entry *entries;
    size_t count;
} fv_folder;

/* All but "." and ".." and what Windows hides as its own, sorted by bytes. After a failure the folder is
 * empty. */
int fv_os_list_folder(const char *path, fv_folder *folder);
void fv_os_free_folder(fv_folder *folder);

/* ---- Open files ---- */

/* A file is a small number, or FV_NO_FILE. It is binary, and is not passed on to programs that we start. */
enum { FV_NO_FILE = -1, FV_STDIN, FV_STDOUT, FV_STDERR };

enum {
    FV_OPEN_READ = 1,
    FV_OPEN_WRITE = 2,
    FV_OPEN_CREATE = 4,
    FV_OPEN_NEW = 8, /* creates, and fails with EEXIST if it is there */
    FV_OPEN_TRUNCATE = 16,
    FV_OPEN_APPEND = 32,
    FV_OPEN_PRIVATE = 64,  /* a file that it creates is for this user alone; on Windows its folder decides */
    FV_OPEN_AT_ONCE = 128, /* does not wait for the other end of a pipe */
};

int fv_os_open(const char *path, int flags, int *file);
/* Replaces the XXXXXX at the end of `path`, and opens a new private file of that name for writing. */
int fv_os_open_temporary(fv_path *path, int *file);
/* Network file systems report a full disk only here. Takes FV_NO_FILE too. */
int fv_os_close(int file);
int fv_os_file_facts(int file, fv_file_facts *facts);

/* What is there now, up to `size`. `*got` is 0 only at the end. */
int fv_os_read(int file, void *bytes, size_t size, size_t *got);
/* `*got` is less than `size` only at the end. Threads may share the file. It may move the place of the next
 * plain read or write. */
int fv_os_read_at(int file, uint64_t offset, void *bytes, size_t size, size_t *got);
/* Writes all of it. */
int fv_os_write(int file, const void *bytes, size_t size);
/* For a file opened with FV_OPEN_AT_ONCE. ETIMEDOUT once no byte has moved for `milliseconds`. */
int fv_os_read_within(int file, double milliseconds, void *bytes, size_t size, size_t *got);
int fv_os_write_within(int file, double milliseconds, const void *bytes, size_t size);
int fv_os_truncate(int file, uint64_t size);
int fv_os_sync(int file);
/* A hint that this much will be written. */
void fv_os_reserve(int file, uint64_t size);
/* On the file's disk. UINT64_MAX if unknown. */
uint64_t fv_os_free_bytes(int file);
int fv_os_set_permissions(int file, unsigned permissions);
int fv_os_set_owner(int file, unsigned owner, unsigned group);
/* Gives `file` the access control list of `path`, where there is one. */
void fv_os_copy_access_list(const char *path, int file);

/* Gives an empty file `size` bytes of its disk, and maps them. It must be open for reading and writing.
 * ENOTSUP on Windows, where Ctrl-C could not remove a mapped file. */
int fv_os_map_new_file(int file, size_t size, void **bytes);
/* A hint that all of a mapping will be written. It changes no byte, so other threads may be writing. */
void fv_os_prefault(void *bytes, size_t size);
void fv_os_unmap(void *bytes, size_t size);

/* The two kinds do not see each other, so a lock must be of the kind that the file's other users take. */
typedef enum fv_lock_kind {
    FV_LOCK_FLOCK, /* belongs to the open file; Python's filelock takes this kind */
    FV_LOCK_FCNTL  /* belongs to the process */
} fv_lock_kind;

/* Exclusive, until the file is closed. EWOULDBLOCK if it is taken and `wait` is false. Any other failure
 * means a file system without locks. */
int fv_os_lock(int file, fv_lock_kind kind, bool wait);

bool fv_os_is_terminal(int file);
/* 0 if unknown. */
int fv_os_terminal_columns(int file);
/* A closed stdout would hand its number to the next file opened, and text would land in that file. This puts
 * a stand-in there, on which reads and writes still fail. On Windows it makes the streams binary, and the
 * console UTF-8. For a program's main. */
int fv_os_occupy_standard_streams(void);

/* ---- The environment ---- */

/* NULL if it is unset or empty. */
const char *fv_os_variable(const char *name);
/* NULL unsets it. Not for the library, nor once there are threads. */
int fv_os_set_variable(const char *name, const char *value);
int fv_os_current_folder(fv_path *path);
int fv_os_home_folder(fv_path *path);
/* Where programs keep their caches: XDG_CACHE_HOME if that is absolute, or else ~/.cache. On Windows,
 * LOCALAPPDATA. */
int fv_os_cache_folder(fv_path *path);
const char *fv_os_temporary_folder(void);
/* The running program's file, without links. */
int fv_os_program_path(fv_path *path);
/* The same for the file that holds this code: a shared library, or the program. */
int fv_os_library_path(fv_path *path);

/* ---- Processes ---- */

int64_t fv_os_process_id(void);
/* True also where we may not know. */
bool fv_os_process_exists(int64_t id);

/* For a program's main. When a signal ends the program, `clean_up` runs first, in the signal's handler. A
 * closed pipe and a file size limit become errors of the write. */
void fv_os_handle_signals(void (*clean_up)(void));
/* That clean-up does not run on this thread during the call. */
void fv_os_without_signals(void (*function)(void *argument), void *argument);

#endif
