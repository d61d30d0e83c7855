#include "cli/encode/targets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/encode/flat_names.h"
#include "cli/encode/guard.h"
#include "cli/encode/mirror.h"
#include "cli/encode/paths.h"
#include "cli/encode/recipe.h"
#include "cli/output.h"
#include "cli/report.h"

static fovea_status choose_kind(const fv_arguments *arguments, const fv_inputs *inputs, fv_targets *targets,
                                fovea_error *error) {
    const char *asked = fv_argument(arguments, "format"), *out = targets->out;
    targets->format = asked ? fv_format_by_name(asked) : FV_FORMAT_NPY;
    if (targets->format == FV_FORMAT_UNKNOWN)
        return FV_MISUSE(error, "format must be sve, npy, safetensors or vllm, not \"%s\"", asked);

    struct stat facts;
    const bool exists = stat(out, &facts) == 0;
    const char *extension = fv_find_extension(basename(out));
    const fv_format named = extension ? fv_format_by_name(extension + 1) : FV_FORMAT_UNKNOWN;
    const bool named_as_folder = inputs->is_data_set ? named == FV_FORMAT_UNKNOWN : !extension;
    targets->is_folder = exists ? S_ISDIR(facts.st_mode) : named_as_folder;
    if (targets->is_folder)
        return FOVEA_OK;
    if (inputs->is_data_set && !fv_same_file(out, "/dev/null"))
        return FV_MISUSE(error, "a folder or a list needs a folder as the output, not %s", out);
    if (inputs->count > 1 && !fv_same_file(out, "/dev/null"))
        return FV_MISUSE(error, "%zu pictures need a folder as the output, not %s", inputs->count, out);
    if (named == FV_FORMAT_UNKNOWN && !asked && (!exists || S_ISREG(facts.st_mode)))
        return FV_MISUSE(error, "the output must end in .sve, .npy, .safetensors or / for a folder: %s", out);
    if (named != FV_FORMAT_UNKNOWN && asked && named != targets->format)
        return FV_MISUSE(error, "--format %s contradicts the output's name: %s", asked, out);
    if (named != FV_FORMAT_UNKNOWN)
        targets->format = named;
    return FOVEA_OK;
}

/* A folder that is yet to be made needs what a new file of its name would need. */
static fovea_status check_folder(const char *folder, fovea_error *error) {
    char name[PATH_MAX + 1];
    snprintf(name, sizeof name, "%s", folder);
    for (size_t end = strlen(name); end > 1 && name[end - 1] == '/'; end--)
        name[end - 1] = '\0';
    if (access(folder, W_OK | X_OK) == 0)
        return FOVEA_OK;
    if (errno == ENOENT)
        return fv_output_check(name, error);
    return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
}

static fovea_status check_out(const fv_targets *targets, fovea_error *error) {
    const char *out = targets->out;
    return fv_name_output(out, (targets->is_folder ? check_folder : fv_output_check)(out, error), error);
}

static fovea_status name_pictures(const fv_inputs *inputs, const fv_table *guarded, fv_targets *targets,
                                  fovea_error *error) {
    struct stat facts;
    if (targets->is_folder) {
        targets->paths = calloc(inputs->count, sizeof *targets->paths);
        targets->count = targets->paths ? inputs->count : 0;
        if (!targets->paths ||
            !fv_name_flat(inputs, targets->out, fv_format_extension(targets->format), targets->paths))
            return FV_NO_MEMORY(error, "the output names");
    }
    FV_TRY(fv_guard_check(guarded, targets->out, &facts, error));
    for (size_t i = 0; i < targets->count; i++)
        FV_TRY(fv_guard_check(guarded, targets->paths[i], &facts, error));
    return check_out(targets, error);
}

static fovea_status open_data_set(const fv_arguments *arguments, const fovea_settings *settings,
                                  fv_inputs *inputs, const fv_table *guarded, fv_targets *targets,
                                  fovea_error *error) {
    FV_TRY(check_out(targets, error));
    fv_dataset_request request = {.folder = targets->out,
                                  .extension = fv_format_extension(targets->format),
                                  .root = fv_argument(arguments, "root"),
                                  .overwrite = fv_argument(arguments, "overwrite"),
                                  .guarded = guarded};
    FV_TRY(fv_recipe_of(fv_argument(arguments, "model"), settings, targets->format, &request.recipe, error));
    const size_t all = inputs->count;
    FV_TRY(fv_dataset_open(&request, inputs, &targets->dataset, error));
    targets->finished = all - inputs->count;
    return FOVEA_OK;
}

static fovea_status place_failures(const char *given, const fv_table *guarded, fv_targets *targets,
                                   fovea_error *error) {
    char *path = targets->failures;
    if (!given && !targets->dataset)
        return FOVEA_OK;
    if (fv_join_path(given ? "." : targets->out, given ? given : FV_STATE_FOLDER "/failed.txt", path) != 0)
        return FV_MISUSE(error, "the path for the list of failures is too long");
    struct stat facts;
    FV_TRY(fv_guard_check(guarded, path, &facts, error));
    return fv_name_output(path, fv_output_check(path, error), error);
}

fovea_status fv_targets_choose(const fv_arguments *arguments, const fovea_settings *settings,
                               fv_inputs *inputs, fv_targets *targets, fovea_error *error) {
    const char *out = targets->out = fv_argument(arguments, "output"),
               *failed = fv_argument(arguments, "failed");
    if (!out || !out[0])
        return FV_MISUSE(error, "encode needs an output: -o OUT");
    if (strcmp(out, "-") == 0)
        return FV_MISUSE(error, "the output cannot be -; use -o /dev/stdout");
    if (failed && (!failed[0] || strcmp(failed, "-") == 0))
        return FV_MISUSE(error, "--failed needs a file, such as /dev/stderr");
    FV_TRY(choose_kind(arguments, inputs, targets, error));
    fv_table guarded = {0};
    fovea_status status = fv_guard_inputs(inputs, fv_argument(arguments, "model"), &guarded, error);
    if (status == FOVEA_OK)
        status = inputs->is_data_set && targets->is_folder
                     ? open_data_set(arguments, settings, inputs, &guarded, targets, error)
                     : name_pictures(inputs, &guarded, targets, error);
    if (status == FOVEA_OK)
        status = place_failures(failed, &guarded, targets, error);
    fv_table_free(&guarded);
    return status;
}

void fv_targets_path(const fv_targets *targets, const fv_inputs *inputs, size_t index, char *path) {
    if (targets->dataset)
        fv_dataset_output(targets->dataset, &inputs->items[index], path);
    else if (snprintf(path, PATH_MAX, "%s", targets->paths ? targets->paths[index] : targets->out) >=
             PATH_MAX)
        path[0] = '\0'; /* a name that was cut is another file's */
}

void fv_targets_free(fv_targets *targets) {
    for (size_t i = 0; i < targets->count; i++)
        free(targets->paths[i]);
    free(targets->paths);
    fv_dataset_close(targets->dataset);
}
