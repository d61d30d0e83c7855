#include "device/isolate.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* Waking a card takes up to 4 s, and a machine may have several. */
#define DEFAULT_PATIENCE_SECONDS 30.0
#define MOST_PATIENCE_SECONDS 3600.0
/* A process that is stuck in the kernel cannot be killed, so it is not awaited for long. */
#define REAPING_MILLISECONDS 2000

static double patience_seconds(void) {
    const char *text = getenv("FOVEA_DRIVER_TIMEOUT");
    const double seconds = text ? strtod(text, NULL) : 0;
    return seconds > 0 && seconds <= MOST_PATIENCE_SECONDS ? seconds : DEFAULT_PATIENCE_SECONDS;
}

static bool is_loaded(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        dlclose(handle);
    return handle != NULL;
}

/* The parent's signal handlers and streams are not the child's to use. */
static _Noreturn void answer_in_child(const fv_isolated *question, pid_t parent, int done) {
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    done = fcntl(done, F_DUPFD, STDERR_FILENO + 1);
    const int nothing = open("/dev/null", O_RDWR);
    if (getppid() != parent || dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0)
        _exit(1);
    question->ask(question->shared);
    if (write(done, "", 1) == 1)
        pause();
    _exit(0);
}

static bool start_child(fv_isolated *question) {
    int ends[2];
    question->shared = mmap(NULL, question->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (question->shared == MAP_FAILED)
        return false;
    if (pipe2(ends, O_CLOEXEC) == 0) {
        memcpy(question->shared, question->data, question->size);
        const pid_t parent = getpid(), child = fork();
        if (child == 0)
            answer_in_child(question, parent, ends[1]);
        close(ends[1]);
        if (child > 0) {
            question->child = child;
            question->done = ends[0];
            return true;
        }
        close(ends[0]);
    }
    munmap(question->shared, question->size);
    return false;
}

void fv_isolated_start(fv_isolated *question) {
    question->child = 0;
    question->deadline = fv_milliseconds() + 1000 * patience_seconds();
    if (is_loaded(question->library) || !start_child(question))
        question->ask(question->data);
}

const char *fv_isolated_await(fv_isolated *question) {
    if (!question->child)
        return NULL;
    int ready;
    do {
        const double left = question->deadline - fv_milliseconds();
        ready = poll(&(struct pollfd){question->done, POLLIN, 0}, 1, left > 0 ? (int)left + 1 : 0);
    } while (ready < 0 && errno == EINTR);
    if (ready <= 0)
        return "did not answer in time";
    char answered;
    if (read(question->done, &answered, 1) != 1)
        return "crashed";
    memcpy(question->data, question->shared, question->size);
    return NULL;
}

void fv_isolated_end(fv_isolated *question) {
    if (!question->child)
        return;
    /* If the program reaps children itself, the number may be another process's by now. */
    if (waitpid(question->child, NULL, WNOHANG) == 0) {
        kill(question->child, SIGKILL);
        const double deadline = fv_milliseconds() + REAPING_MILLISECONDS;
        while (waitpid(question->child, NULL, WNOHANG) == 0 && fv_milliseconds() < deadline)
            usleep(200);
    }
    close(question->done);
    munmap(question->shared, question->size);
    question->child = 0;
}
