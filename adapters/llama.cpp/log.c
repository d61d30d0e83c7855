#include "log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fallback.h"
#include "imports.h"

#define LINE_BYTES 2048

static ggml_log_callback program_log;
static void *program_log_data;

/* llama.cpp's programs print their log on a thread that they do not wait for at exit. */
static void flush_program_log(void) {
    void *(*main_log)(void) = dlsym(RTLD_DEFAULT, "_Z15common_log_mainv");
    void (*flush)(void *) = dlsym(RTLD_DEFAULT, "_Z16common_log_flushP10common_log");
    if (main_log && flush)
        flush(main_log());
}

static void flush_at_exit(void) {
    atexit(flush_program_log);
}

void mtmd_log_set(ggml_log_callback log_callback, void *user_data) {
    fv_check_identity();
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, flush_at_exit);
    program_log = log_callback;
    program_log_data = user_data;
}

void mtmd_helper_log_set(ggml_log_callback log_callback, void *user_data) {
    mtmd_log_set(log_callback, user_data);
}

static void emit(ggml_log_callback log, enum ggml_log_level level, const char *text) {
    char line[LINE_BYTES + 16];
    snprintf(line, sizeof line, "fovea: %.*s\n", LINE_BYTES, text);
    if (log)
        log(level, line, program_log_data);
    else
        fputs(line, stderr);
}

static void emit_formatted(ggml_log_callback log, const char *format, va_list values) {
    char text[LINE_BYTES];
    vsnprintf(text, sizeof text, format, values);
    emit(log, GGML_LOG_LEVEL_ERROR, text);
}

void fv_announce(const char *format, ...) {
    va_list values;
    va_start(values, format);
    emit_formatted(NULL, format, values);
    va_end(values);
}

void fv_log_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    emit_formatted(program_log, format, values);
    va_end(values);
}

void fv_give_up(const char *format, ...) {
    va_list values;
    va_start(values, format);
    emit_formatted(NULL, format, values);
    va_end(values);
    fflush(stderr);
    _exit(1); /* the program's other threads still use what exit() would destroy */
}

void fv_log_from_library(void *user, fovea_log_level level, const char *line) {
    (void)user;
    const char *verbose = getenv("FOVEA_VERBOSE");
    if (verbose && verbose[0])
        fv_announce("%s", line);
    else if (level == FOVEA_LOG_WARNING)
        emit(program_log, GGML_LOG_LEVEL_WARN, line);
}
