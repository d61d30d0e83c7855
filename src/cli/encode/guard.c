#include "cli/encode/guard.h"

#include "base/kernel_files.h"
#include "cli/encode/paths.h"
#include "cli/report.h"

static bool add_file(fv_table *guarded, const char *path) {
    struct stat facts;
    return stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) ||
           fv_table_set(guarded, fv_file_identity(&facts), 0);
}

fovea_status fv_guard_inputs(const fv_inputs *inputs, const char *model, fv_table *guarded,
                             fovea_error *error) {
    bool added = add_file(guarded, model);
    /* A checkpoint's weights have the same extension as one of the output formats. */
    DIR *folder = opendir(model);
    for (const char *name; (name = fv_next_file(folder, "model*.safetensors"));)
        added = added && add_file(guarded, fv_path_of("%s/%s", model, name).text);
    for (size_t i = 0; added && i < inputs->count; i++)
        added = !inputs->items[i].identity || fv_table_set(guarded, inputs->items[i].identity, 0);
    return added ? FOVEA_OK : FV_NO_MEMORY(error, "the list of inputs");
}

fovea_status fv_guard_check(const fv_table *guarded, const char *output, struct stat *facts,
                            fovea_error *error) {
    if (stat(output, facts) != 0)
        facts->st_mode = 0;
    else if (fv_table_find(guarded, fv_file_identity(facts)))
        return FV_MISUSE(error, "the output would overwrite an input: %s", output);
    return FOVEA_OK;
}
