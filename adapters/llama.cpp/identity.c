/* Is the llama.cpp in this process the one whose headers the adapter was compiled with?
 *
 * Nothing that llama.cpp says of itself tells: its structs change under one soname, packages report build 1,
 * and the commit is "unknown" or the packager's. So the libraries are compared by content. */
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fallback.h"
#include "imports.h"
#include "log.h"
#include "sha256.h"

typedef struct search {
    const char *name, *path;
} search;

static int match_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    search *wanted = data;
    if (strncmp(basename(library->dlpi_name), wanted->name, strlen(wanted->name)) != 0)
        return 0;
    /* llama-cpp-python loads the adapter itself under the name libmtmd.so. */
    char *file = realpath(library->dlpi_name, NULL);
    if (!file || strcmp(basename(file), "libfovea-mtmd.so") != 0)
        wanted->path = library->dlpi_name;
    free(file);
    return wanted->path != NULL;
}

const char *fv_loaded_library(const char *name) {
    search wanted = {name, NULL};
    dl_iterate_phdr(match_library, &wanted);
    return wanted.path;
}

static fv_digest digest_of_file(const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        fv_give_up("cannot read %s: %s", path, strerror(errno));
    fv_sha256 hash = fv_sha256_start();
    unsigned char block[1 << 14];
    while (!feof(file) && !ferror(file))
        fv_sha256_add(&hash, block, fread(block, 1, sizeof block, file));
    fclose(file);
    return fv_sha256_finish(&hash);
}

static void compare_libraries(void) {
    static const struct { const char *name, *digest; } built_for[] = {FV_LLAMA_DIGESTS};
    if (!fv_loaded_library("libllama.so"))
        fv_give_up("this program has not loaded libllama.so; run it without fovea");
    for (size_t i = 0; i < sizeof built_for / sizeof *built_for; i++) {
        const char *path = fv_loaded_library(built_for[i].name);
        if (path && strcmp(digest_of_file(path).text, built_for[i].digest) != 0)
            fv_give_up(
                "built for another llama.cpp: %s is not the %s that was in %s at the time. Build fovea "
                "again with -DFOVEA_LLAMA=PREFIX of this llama.cpp, or run without fovea",
                path, built_for[i].name, FV_LLAMA_FOLDER);
    }
}

void fv_check_identity(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compare_libraries);
}

/* A statically linked llama.cpp never calls the adapter, and would use its own encoder without a word. */
__attribute__((constructor)) static void warn_if_bypassed(void) {
    static const char *const programs[] = {"llama-server", "llama-cli", "llama-mtmd-cli"};
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++)
        if (strcmp(program_invocation_short_name, programs[i]) == 0 && !fv_loaded_library("libmtmd.so"))
            fv_announce(
                "this %s does not load libmtmd.so, so fovea cannot be its encoder; build llama.cpp with "
                "-DBUILD_SHARED_LIBS=ON",
                programs[i]);
}
