/* Takes the place of main, and forks a run for each line "KIND FIRST LAST" of stdin: the calls of that kind
 * with those numbers fail. A cap is FIRST KiB above what the loaded program maps. The reply is the run's wait
 * status. Forking saves loading fifty libraries for each run.
 *
 * A run's streams are the files in, out and err in $FAULTS_FOLDER. `calls` there gets a line "STACK LIBRARY"
 * for the first call that fails, or with FIRST 0 for every call, and one for a crash or for a run that takes
 * over $FAULTS_PATIENCE seconds. `status` is /proc/self/status at the end.
 */
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults.h"

enum { MOST_FRAMES = 14 };

typedef int main_function(int count, char **words, char **variables);

static main_function *programs_main;
static _Atomic fault_kind armed;
static long first, last;
static atomic_long counted;
static int calls_file;
static _Thread_local bool is_exposed __attribute__((tls_model("initial-exec")));

static bool only_passes_on(const char *library) {
    return strstr(library, "libfaults") || strstr(library, "libc.so") || strstr(library, "libstdc++") ||
           strstr(library, "libasan") || strstr(library, "libgcc_s");
}

static void record_call(void) {
    void *frames[MOST_FRAMES];
    const int count = backtrace(frames, MOST_FRAMES);
    const char *library = NULL;
    uintptr_t stack = 0;
    for (int i = 0; i < count; i++) {
        Dl_info place;
        stack = stack * 1000003 + (uintptr_t)frames[i];
        if (!library && dladdr(frames[i], &place) && !only_passes_on(place.dli_fname))
            library = basename(place.dli_fname);
    }
    char line[300];
    const int length = snprintf(line, sizeof line, "%zx %.255s\n", (size_t)stack, library ? library : "libc");
    if (write(calls_file, line, (size_t)length) != length)
        abort();
}

bool fault_expose_thread(bool exposed) {
    const bool before = is_exposed;
    is_exposed = exposed;
    return before;
}

bool fault_strikes(fault_kind kind) {
    if (kind != armed || !is_exposed)
        return false;
    const long number = ++counted;
    if (first == 0 || number == first) {
        is_exposed = false;
        record_call();
        is_exposed = true;
    }
    return number >= first && number <= last;
}

static void record_crash(int number) {
    is_exposed = false;
    record_call();
    raise(number);
}

/* A sanitizer keeps its own handlers. */
static void record_crashes(void) {
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGALRM};
    const struct sigaction record = {.sa_handler = record_crash, .sa_flags = SA_RESETHAND | SA_NODEFER};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction present;
        if (sigaction(fatal[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(fatal[i], &record, NULL);
    }
}

static void disarm(void) {
    armed = FAULT_NONE;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    if (!value)
        abort();
    return value;
}

static int open_in_folder(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", variable("FAULTS_FOLDER"), name);
    const int descriptor = open(path, flags | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        abort();
    return descriptor;
}

static void redirect(int stream, const char *name, int flags) {
    const int descriptor = open_in_folder(name, flags);
    dup2(descriptor, stream);
    close(descriptor);
}

static const char *own_status(void) {
    static char text[8192];
    const int descriptor = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    const ssize_t size = read(descriptor, text, sizeof text - 1);
    text[size > 0 ? size : 0] = '\0';
    close(descriptor);
    return text;
}

static void cap_address_space(long spare_kib) {
    const rlim_t bytes = (rlim_t)(strtol(strstr(own_status(), "VmSize:") + 7, NULL, 10) + spare_kib) * 1024;
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes});
}

static int run(fault_kind kind, int count, char **words, char **variables) {
    redirect(STDIN_FILENO, "in", O_RDONLY);
    redirect(STDOUT_FILENO, "out", O_WRONLY | O_TRUNC);
    redirect(STDERR_FILENO, "err", O_WRONLY | O_TRUNC);
    calls_file = open_in_folder("calls", O_WRONLY | O_TRUNC | O_APPEND);
    const int status_file = open_in_folder("status", O_WRONLY | O_TRUNC);
    record_crashes();
    alarm(strtol(variable("FAULTS_PATIENCE"), NULL, 10));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    pthread_atfork(NULL, NULL, disarm);
    if (kind == FAULT_CAP)
        cap_address_space(first);
    is_exposed = true;
    armed = kind;
    const int status = programs_main(count, words, variables);
    disarm();
    const char *text = own_status();
    return write(status_file, text, strlen(text)) > 0 ? status : EXIT_FAILURE;
}

/* Without stdio, whose buffers the runs would inherit. */
static int serve(int count, char **words, char **variables) {
    void *frame;
    backtrace(&frame, 1); /* the first use loads a library */
    char line[128];
    for (ssize_t size; (size = read(STDIN_FILENO, line, sizeof line - 1)) > 0;) {
        line[size] = '\0';
        char *rest;
        const fault_kind kind = (fault_kind)strtol(line, &rest, 10);
        first = strtol(rest, &rest, 10);
        last = strtol(rest, &rest, 10);
        const pid_t child = fork();
        if (child == 0)
            return run(kind, count, words, variables);
        int status;
        if (child < 0 || waitpid(child, &status, 0) != child)
            return EXIT_FAILURE;
        dprintf(STDOUT_FILENO, "%d\n", status);
    }
    _exit(EXIT_SUCCESS);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
EXPORTED int __libc_start_main(main_function *program, int count, char **words, void *init, void *fini,
                               void *loader_fini, void *stack_end);

int __libc_start_main(main_function *program, int count, char **words, void *init, void *fini,
                      void *loader_fini, void *stack_end) {
    NEXT(__libc_start_main);
    programs_main = program;
    unsetenv("LD_PRELOAD"); /* a sanitizer's symbolizer is no program under test */
    return next(serve, count, words, init, fini, loader_fini, stack_end);
}
// NOLINTEND(bugprone-reserved-identifier)
