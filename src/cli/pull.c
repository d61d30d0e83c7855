/* fovea pull: a model from the hub into the local cache. */
#include <limits.h>

#include "cli/command.h"
#include "cli/report.h"

static fovea_status pull(const fv_arguments *arguments, fovea_error *error) {
    if (arguments->operand_count != 1)
        return FV_MISUSE(error, "pull takes one model: %s", arguments->command->usage);
    fovea_settings settings;
    fovea_default_settings(&settings);
    FV_TRY(fv_apply_settings(arguments, &settings, error));
    char path[PATH_MAX];
    FV_TRY(fovea_pull(arguments->operands[0], &settings, path, sizeof path, error));
    fv_end_transient();
    puts(path); /* byte for byte, since scripts open it */
    return FOVEA_OK;
}

static int run(const fv_arguments *arguments) {
    fovea_error error;
    return pull(arguments, &error) == FOVEA_OK ? FV_EXIT_DONE : fv_report(&error);
}

const fv_command fv_pull_command = {
    .name = "pull",
    .summary = "download a model, or bring it up to date",
    .usage = "fovea pull hf:OWNER/NAME[/FILE]",
    .details = "Downloads into the Hugging Face cache and prints the local path. An interrupted download\n"
               "resumes. HF_HOME, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE apply.",
    .run = run,
};
