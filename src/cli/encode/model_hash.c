#include "cli/encode/model_hash.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "base/arith.h"
#include "cli/encode/paths.h"
#include "cli/encode/table.h"
#include "weights/layout.h"

/* The Hugging Face cache names a file by its content, which holds for a later download too. */
static uint64_t file_hash(const char *path, const struct stat *facts) {
    char real[PATH_MAX];
    if (realpath(path, real) && strstr(real, "/blobs/") && strstr(real, "/models--") &&
        strspn(basename(real), "0123456789abcdef") >= 40)
        return fv_hash_text(fv_hash_number(0, (uint64_t)facts->st_size), basename(real));
    return fv_file_stamp(facts);
}

/* The tensors tell which files of a folder were taken. */
static uint64_t weights_hash(const fv_checkpoint *checkpoint) {
    uint64_t hash = 0;
    int last = -1;
    for (size_t i = 0; i < fv_checkpoint_tensor_count(checkpoint); i++) {
        const int descriptor = fv_checkpoint_tensor(checkpoint, i)->descriptor;
        struct stat facts;
        if (descriptor == last || fstat(descriptor, &facts) != 0)
            continue;
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
        hash = fv_hash_number(hash, file_hash(link, &facts));
        last = descriptor;
    }
    return hash;
}

/* `model` is the checkpoint's folder, or a file in it. */
static uint64_t configs_hash(const char *model) {
    static const char *const names[] = {FV_CONFIG_FILE, FV_PREPROCESSOR_FILE, FV_PROCESSOR_FILE};
    fv_path folder, path;
    memcpy(folder, model, strlen(model) + 1);
    struct stat facts;
    if (stat(folder, &facts) == 0 && !S_ISDIR(facts.st_mode))
        fv_cut_last_part(folder);
    uint64_t hash = 0;
    for (size_t i = 0; i < FV_COUNT(names); i++) {
        const bool found = fv_join_path(folder, names[i], path) == 0 && stat(path, &facts) == 0;
        hash = fv_hash_number(hash, found ? file_hash(path, &facts) : 0);
    }
    return hash;
}

uint64_t fv_model_hash(const fovea_model *model) {
    const bool has_configs = fv_checkpoint_format(model->checkpoint) == FV_FORMAT_SAFETENSORS;
    return fv_hash_number(weights_hash(model->checkpoint), has_configs ? configs_hash(model->path) : 0);
}
