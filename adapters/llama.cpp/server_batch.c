#include "server_batch.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long limit_from(const char *text) {
    const long value = text ? strtol(text, NULL, 10) : 0;
    return value > 0 ? value : LONG_MAX;
}

/* As in llama.cpp, the last option wins, and any option over the variable. */
static long given(const char *short_name, const char *long_name, const char *variable) {
    long limit = limit_from(getenv(variable));
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    if (!arguments)
        return limit;
    char *word = NULL;
    size_t room = 0;
    for (bool is_value = false; getdelim(&word, &room, '\0', arguments) > 0;) {
        if (is_value)
            limit = limit_from(word);
        for (char *bar = word; (bar = strchr(bar, '_'));) /* llama.cpp takes either */
            *bar = '-';
        is_value = strcmp(word, short_name) == 0 || strcmp(word, long_name) == 0;
    }
    free(word);
    fclose(arguments);
    return limit;
}

long fv_server_batch_limit(void) {
    if (strcmp(program_invocation_short_name, "llama-server") != 0)
        return LONG_MAX;
    const long batch = given("-b", "--batch-size", "LLAMA_ARG_BATCH");
    const long micro_batch = given("-ub", "--ubatch-size", "LLAMA_ARG_UBATCH");
    return batch < micro_batch ? batch : micro_batch;
}
