/* fovea devices: the machine's devices, or a file's, with the choice and its reason. */
#include "cli/devices.h"

#include "api/devices.h"
#include "cli/command.h"
#include "cli/device_table.h"
#include "cli/opening.h"
#include "cli/report.h"
#include "device/explain.h"
#include "device/topology_file.h"

int fv_list_devices(void) {
    fovea_settings settings;
    fovea_default_settings(&settings);
    const fv_request request = fv_request_of(&settings);
    fv_topology topology;
    fovea_error error;
    if (fv_survey(FOVEA_BACKEND_AUTO, &topology, &error) != FOVEA_OK)
        return fv_report(&error);
    fv_print_gpu_rows(&topology, &request);
    return FV_EXIT_DONE;
}

fovea_status fv_measure_need(const char *name, const fovea_settings *settings, fv_need *need,
                             fovea_error *error) {
    fovea_model *model;
    FV_TRY(fv_open_model(name, settings, &model, error));
    const fovea_status status = fv_need_of(model, settings, need, error);
    fovea_model_close(model);
    return status;
}

/* Lists through every API whatever the request, so that the output can be replayed with another. */
static fovea_status gather(const fv_arguments *arguments, const fovea_settings *settings,
                           fv_topology *topology, fovea_error *error) {
    const char *file = fv_argument(arguments, "from"), *model = fv_argument(arguments, "model");
    if (file)
        FV_TRY(fv_read_topology(file, topology, error));
    else
        FV_TRY(fv_survey(FOVEA_BACKEND_AUTO, topology, error));
    if (model)
        FV_TRY(fv_measure_need(model, settings, &topology->need, error));
    if (settings->vram_budget_mib)
        topology->need.budget_mib = settings->vram_budget_mib;
    return FOVEA_OK;
}

static fovea_status show(const fv_arguments *arguments, fovea_error *error) {
    if (arguments->operand_count)
        return FV_MISUSE(error, "devices takes only options: %s", arguments->command->usage);
    fovea_settings settings;
    fovea_default_settings(&settings);
    FV_TRY(fv_apply_settings(arguments, &settings, error));
    fv_topology topology;
    FV_TRY(gather(arguments, &settings, &topology, error));
    const fv_request request = fv_request_of(&settings);
    fv_choice choice;
    const fovea_status status = fv_choose(&topology, &request, &choice, error);
    if (status == FOVEA_ERROR_ARGUMENT)
        return status;
    if (status != FOVEA_OK)
        fv_copy_text(choice.reason, sizeof choice.reason, error->message);
    if (fv_argument(arguments, "json"))
        FV_TRY(fv_print_json(fv_topology_json(&topology, &choice, fv_json_text), error));
    else
        fv_print_device_table(&topology, &choice);
    return status;
}

static int run(const fv_arguments *arguments) {
    fovea_error error;
    return show(arguments, &error) == FOVEA_OK ? FV_EXIT_DONE : fv_report(&error);
}

const fv_command fv_devices_command = {
    .name = "devices",
    .summary = "list the devices, the choice and its reason",
    .usage = "fovea devices [-m MODEL] [--json] [--from FILE] [OPTION...]",
    .details = "Shows the device that encode would take with the same options, and why the others lose.",
    .options =
        {
            {"model", 'm', "MODEL", "choose for this model: " FV_MODEL_HELP},
            {"json", 0, NULL, "print the topology and the choice as JSON"},
            {"from", 0, "FILE", "replay a topology that --json printed, and probe nothing"},
        },
    .takes_settings = true,
    .run = run,
};
