/* The part of base/os.h about the running program: its errors, libraries, environment and console. */
#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/files.h"
#include "base/windows/win32.h"

/* ---- Errors ---- */

int fv_last_error(void) {
    enum { OVER_QUOTA = 1295 }; /* older headers lack it */
    static const struct {
        int failure;
        DWORD codes[8];
    } table[] = {
        {ENOENT,
         {ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND, ERROR_INVALID_NAME, ERROR_BAD_PATHNAME,
          ERROR_INVALID_DRIVE, ERROR_BAD_NETPATH, ERROR_BAD_NET_NAME, ERROR_DELETE_PENDING}},
        {EACCES, {ERROR_ACCESS_DENIED, ERROR_NETWORK_ACCESS_DENIED, ERROR_LOGON_FAILURE}},
        {EBUSY, {ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_USER_MAPPED_FILE}},
        {EEXIST, {ERROR_FILE_EXISTS, ERROR_ALREADY_EXISTS}},
        {ENOSPC, {ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL, OVER_QUOTA}},
        {ENOMEM,
         {ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_COMMITMENT_LIMIT, ERROR_NO_SYSTEM_RESOURCES}},
        {ENAMETOOLONG, {ERROR_FILENAME_EXCED_RANGE, ERROR_INSUFFICIENT_BUFFER}},
        {ENODEV, {ERROR_NOT_READY, ERROR_DEV_NOT_EXIST, ERROR_DEVICE_NOT_CONNECTED, ERROR_NETNAME_DELETED}},
        {EPIPE, {ERROR_BROKEN_PIPE, ERROR_NO_DATA, ERROR_PIPE_NOT_CONNECTED}},
        {ENOTSUP, {ERROR_NOT_SUPPORTED, ERROR_INVALID_FUNCTION}},
        {ENXIO, {ERROR_PIPE_BUSY}},
        {EROFS, {ERROR_WRITE_PROTECT}},
        {EFBIG, {ERROR_FILE_TOO_LARGE}},
        {ENOTDIR, {ERROR_DIRECTORY}},
        {ENOTEMPTY, {ERROR_DIR_NOT_EMPTY}},
        {ELOOP, {ERROR_CANT_RESOLVE_FILENAME}},
        {EILSEQ, {ERROR_NO_UNICODE_TRANSLATION}},
        {ENOEXEC, {ERROR_BAD_EXE_FORMAT}},
        {EBADF, {ERROR_INVALID_HANDLE}},
        {EINVAL, {ERROR_INVALID_PARAMETER}},
        {ETIMEDOUT, {ERROR_OPERATION_ABORTED}},
    };
    const DWORD code = GetLastError();
    for (size_t i = 0; i < FV_COUNT(table); i++)
        for (size_t j = 0; j < FV_COUNT(table[i].codes); j++)
            if (code && table[i].codes[j] == code)
                return table[i].failure;
    return EIO;
}

const char *fv_os_error_text(int failure) {
    return failure == EBUSY    ? "another program has it open"
           : failure == EILSEQ ? "the name is not UTF-8; save lists as UTF-8 or UTF-16"
           : failure == EINVAL ? "invalid argument; Windows allows none of <>:\"| in a name"
                               : strerror(failure);
}

/* ---- Libraries ---- */

/* A name is looked for beside the program and in System32: never in the current folder, which may hold
 * anything. What a library with a path needs may also lie beside it. */
void *fv_os_load_library(const char *name) {
    fv_wide wide;
    if (!fv_path_is_absolute(name))
        return fv_widen(name, &wide) ? NULL
                                     : LoadLibraryExW(wide.text, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    const DWORD places = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
    return fv_native_path(name, &wide) ? NULL : LoadLibraryExW(wide.text, NULL, places);
}

bool fv_os_library_is_loaded(const char *name) {
    fv_wide wide;
    return fv_widen(name, &wide) == 0 && GetModuleHandleW(wide.text);
}

void fv_os_keep_library(const char *name) {
    (void)name;
}

bool fv_find_function(void *library, const char *name, void *function) {
    const FARPROC symbol = library ? GetProcAddress(library, name) : NULL;
    memcpy(function, (const void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

/* ---- The environment ---- */

/* Windows keeps variables as UTF-16. Each value is converted once and stays, since callers hold on to it. */
typedef struct kept_value {
    struct kept_value *next;
    char text[];
} kept_value;

static const char *keep_value(const wchar_t *wide) {
    static kept_value *values;
    static fv_mutex lock = FV_MUTEX_INIT;
    const int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    kept_value *fresh = malloc(sizeof *fresh + (size_t)size);
    if (!fresh)
        return NULL;
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, fresh->text, size, NULL, NULL);
    fv_mutex_lock(&lock);
    kept_value *found = values;
    while (found && strcmp(found->text, fresh->text) != 0)
        found = found->next;
    if (found) {
        free(fresh);
    } else {
        fresh->next = values;
        found = values = fresh;
    }
    fv_mutex_unlock(&lock);
    return found->text;
}

const char *fv_os_variable(const char *name) {
    fv_wide wide;
    const wchar_t *value = fv_widen(name, &wide) ? NULL : _wgetenv(wide.text);
    return value && *value ? keep_value(value) : NULL;
}

int fv_os_set_variable(const char *name, const char *value) {
    fv_wide wide_name, wide_value;
    int failure = fv_widen(name, &wide_name);
    if (!failure)
        failure = fv_widen(value ? value : "", &wide_value);
    return failure ? failure : _wputenv_s(wide_name.text, wide_value.text);
}

/* For the calls that fill a buffer, and return its length, 0, or the size that they need. */
static int take_path(DWORD length, const fv_wide *wide, fv_path *path) {
    return !length                  ? fv_last_error()
           : length >= FV_PATH_SIZE ? ENAMETOOLONG
                                    : fv_narrow_path(wide->text, path);
}

int fv_os_current_folder(fv_path *path) {
    fv_wide wide;
    return take_path(GetCurrentDirectoryW(FV_PATH_SIZE, wide.text), &wide, path);
}

static int folder_in_variable(const wchar_t *name, fv_path *path) {
    const wchar_t *value = _wgetenv(name);
    return value && *value ? fv_narrow_path(value, path) : ENOENT;
}

/* As in Python, so that the hub's cache is shared. HOME belongs to Unix shells. */
int fv_os_home_folder(fv_path *path) {
    return folder_in_variable(L"USERPROFILE", path);
}

int fv_os_cache_folder(fv_path *path) {
    return folder_in_variable(L"LOCALAPPDATA", path);
}

const char *fv_os_temporary_folder(void) {
    wchar_t folder[MAX_PATH + 2];
    const DWORD length = GetTempPathW(FV_COUNT(folder), folder);
    const char *kept = length && length < FV_COUNT(folder) ? keep_value(folder) : NULL;
    return kept ? kept : ".";
}

static int module_path(HMODULE module, fv_path *path) {
    fv_wide wide;
    const int failure = take_path(GetModuleFileNameW(module, wide.text, FV_PATH_SIZE), &wide, path);
    return failure ? failure : fv_os_real_path(path->text, path);
}

int fv_os_program_path(fv_path *path) {
    return module_path(NULL, path);
}

int fv_os_library_path(fv_path *path) {
    static const wchar_t here;
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       &here, &module);
    return module_path(module, path);
}

/* ---- Processes ---- */

int64_t fv_os_process_id(void) {
    return GetCurrentProcessId();
}

bool fv_os_process_exists(int64_t id) {
    if (id <= 0 || id > MAXDWORD)
        return false;
    HANDLE process = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)id);
    if (!process)
        return GetLastError() != ERROR_INVALID_PARAMETER;
    const bool runs = WaitForSingleObject(process, 0) != WAIT_OBJECT_0;
    CloseHandle(process);
    return runs;
}

/* ---- The console ---- */

/* The console outlives the program, so it gets its settings back. */
static struct {
    UINT code_page;
    DWORD mode;
    bool has_mode;
} console;

static void restore_console(void) {
    if (console.code_page)
        SetConsoleOutputCP(console.code_page);
    if (console.has_mode)
        SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), console.mode);
}

/* A helper that a server starts shares the server's console without writing to it, and leaves it alone. */
int fv_os_occupy_standard_streams(void) {
    for (int stream = FV_STDIN; stream <= FV_STDERR; stream++)
        (void)_setmode(stream, _O_BINARY);
    if (!fv_os_is_terminal(FV_STDOUT) && !fv_os_is_terminal(FV_STDERR))
        return 0;
    console.code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    console.has_mode = GetConsoleMode(errors, &console.mode) &&
                       SetConsoleMode(errors, console.mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    return atexit(restore_console) ? ENOMEM : 0;
}

static void (*clean_up_at_signal)(void);

/* Windows calls this on a thread of its own, for Ctrl-C, Ctrl-Break and a closed window. Then it ends the
 * process. */
static BOOL WINAPI clean_up_and_die(DWORD event) {
    (void)event;
    clean_up_at_signal();
    restore_console();
    return FALSE;
}

void fv_os_handle_signals(void (*clean_up)(void)) {
    clean_up_at_signal = clean_up;
    SetConsoleCtrlHandler(clean_up_and_die, TRUE);
}

void fv_os_without_signals(void (*function)(void *argument), void *argument) {
    function(argument);
}
