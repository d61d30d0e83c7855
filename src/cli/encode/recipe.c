#include "cli/encode/recipe.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/kernel_files.h"
#include "cli/encode/paths.h"
#include "cli/encode/table.h"
#include "cli/opening.h"

/* The Hugging Face cache names a file by its content, which holds for a later download too. */
static uint64_t file_hash(const char *path) {
    char real[PATH_MAX];
    struct stat facts;
    if (!realpath(path, real) || stat(real, &facts) != 0)
        return 0;
    const char *blob = strstr(real, "/blobs/");
    if (blob && strstr(real, "/models--") && strspn(basename(real), "0123456789abcdef") >= 40)
        return fv_hash_text(fv_hash_number(0, (uint64_t)facts.st_size), basename(real));
    return fv_file_stamp(&facts);
}

/* A sum, as a folder lists its files in any order. */
static uint64_t files_hash(const char *folder, const char *pattern) {
    uint64_t sum = 0;
    DIR *listing = opendir(folder);
    for (const char *name; (name = fv_next_file(listing, pattern));)
        sum += fv_hash_text(file_hash(fv_path_of("%s/%s", folder, name).text), name);
    return sum;
}

static uint64_t model_hash(const char *path) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return files_hash(path, "*.safetensors") + files_hash(path, "*.json");
    return file_hash(path);
}

fovea_status fv_recipe_of(const char *model_name, const fovea_settings *settings, fv_format format,
                          uint64_t *recipe, fovea_error *error) {
    fovea_model *model;
    FV_TRY(fv_open_model(model_name, settings, &model, error));
    *recipe = fv_hash_text(model_hash(fovea_model_describe(model)->path), fovea_version());
    fovea_model_close(model);
    const int choices[] = {
        (int)format,          (int)settings->fit,   (int)settings->precision, (int)settings->pool,
        settings->max_tokens, settings->min_tokens, settings->normalize != 0};
    for (size_t i = 0; i < FV_COUNT(choices); i++)
        *recipe = fv_hash_number(*recipe, (uint64_t)choices[i]);
    return FOVEA_OK;
}
