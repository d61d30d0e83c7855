/* fovea encode: pictures to files of rows. */
#include <errno.h>
#include <string.h>

#include "base/arith.h"
#include "base/cores.h"
#include "cli/encode/crew.h"
#include "cli/encode/gpus.h"
#include "cli/opening.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/vllm.h"

#define GPU_BATCH_TOKENS 4096

typedef struct batch {
    const char *model;
    fovea_settings settings;
    fv_inputs inputs;
    fv_targets targets;
    fv_gpus gpus; /* none without --gpus */
    fv_tally tally;
    fv_crew crew;
} batch;

/* One after another, as opening forks. The run goes on without a card that does not start. */
static fovea_status open_on_gpus(batch *work, fovea_error *error) {
    fv_crew *crew = &work->crew;
    const int count = (int)FV_MIN((size_t)work->gpus.count, work->inputs.count);
    fovea_settings own = work->settings;
    own.threads = FV_MAX((own.threads ? own.threads : fv_usable_cores("")) / FV_MAX(count, 1), 1);
    for (int i = 0; i < work->gpus.count && crew->count < count; i++) {
        own.device = work->gpus.names[i];
        const fovea_status status = fv_open_encoder(work->model, &own, &crew->encoders[crew->count], error);
        const bool is_cards_fault = status == FOVEA_ERROR_DEVICE || status == FOVEA_ERROR_COMPUTE;
        if (status == FOVEA_OK)
            crew->names[crew->count++] = own.device;
        else if (is_cards_fault && (crew->count || i + 1 < work->gpus.count))
            fv_log(&own, FOVEA_LOG_WARNING, "%s did not start, and is left out: %s", own.device,
                   error->message);
        else
            return status;
    }
    return FOVEA_OK;
}

static fovea_status open_encoders(batch *work, fovea_error *error) {
    fv_crew *crew = &work->crew;
    fv_erase_status();
    if (work->gpus.count) {
        FV_TRY(open_on_gpus(work, error));
    } else {
        FV_TRY(fv_open_encoder(work->model, &work->settings, &crew->encoders[0], error));
        crew->count = 1;
    }
    if (work->targets.format == FV_FORMAT_VLLM)
        FV_TRY(fv_check_vllm(fovea_model_describe(fovea_encoder_model(crew->encoders[0])), &work->settings,
                             error));
    const char *out = work->targets.out;
    if (work->targets.is_folder && mkdir(out, 0777) != 0 && errno != EEXIST)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot make the folder %s: %s", out, strerror(errno));
    return FOVEA_OK;
}

static void log_shares(const batch *work) {
    for (int i = 0; work->gpus.count && i < work->crew.count; i++)
        fv_log(&work->settings, FOVEA_LOG_INFO, "%s encoded %zu", work->crew.names[i], work->crew.shares[i]);
}

static int encode_all(batch *work) {
    fv_tally *tally = &work->tally;
    fv_tally_begin(tally, &work->inputs, &work->targets);
    fovea_error error;
    if (fv_crew_skip_unreadable(&work->crew) &&
        (open_encoders(work, &error) != FOVEA_OK || fv_crew_run(&work->crew, &error) != FOVEA_OK))
        return fv_report(&error);
    fv_erase_status();
    log_shares(work);
    return fv_tally_end(tally, &work->settings);
}

static fovea_status prepare(const fv_arguments *arguments, batch *work, fovea_error *error) {
    if (!work->model)
        return FV_MISUSE(error, "encode needs a model: -m MODEL");
    const char *gpus = fv_argument(arguments, "gpus");
    fv_arguments own = *arguments;
    if (gpus) {
        FV_TRY(fv_check_gpus(gpus, fv_argument(arguments, "device"), error));
        fv_set_argument(&own, "device", fv_gpus_as_device(gpus));
    }
    fovea_default_settings(&work->settings);
    FV_TRY(fv_apply_settings(&own, &work->settings, error));
    FV_TRY(fv_inputs_gather(arguments, &work->inputs, error));
    work->crew = (fv_crew){.inputs = &work->inputs,
                           .targets = &work->targets,
                           .tally = &work->tally,
                           .packs_on_cpu = work->settings.batch_tokens != 0};
    FV_TRY(fv_targets_choose(arguments, &work->settings, &work->inputs, &work->targets, error));
    if (!work->settings.batch_tokens && work->inputs.count > 1)
        work->settings.batch_tokens = GPU_BATCH_TOKENS;
    if (gpus && work->inputs.count)
        FV_TRY(fv_choose_gpus(gpus, work->model, &work->settings, &work->gpus, error));
    return fv_readahead_open(&work->inputs, FV_MAX(work->gpus.count, 1), &work->crew.reader, error);
}

static int run(const fv_arguments *arguments) {
    batch work = {.model = fv_argument(arguments, "model")};
    fovea_error error;
    const bool ready = prepare(arguments, &work, &error) == FOVEA_OK;
    const int status = ready ? encode_all(&work) : fv_report(&error);
    fv_readahead_close(work.crew.reader);
    for (int i = 0; i < work.crew.count; i++)
        fovea_encoder_close(work.crew.encoders[i]);
    fv_targets_free(&work.targets);
    fv_inputs_free(&work.inputs);
    return status;
}

const fv_command fv_encode_command = {
    .name = "encode",
    .summary = "write the embedding rows of pictures to files",
    .usage = "fovea encode -m MODEL PICTURE|FOLDER... -o OUT [OPTION...]",
    .details = "Encodes each PICTURE (- is stdin) and prints its grid and time. A picture gets at most\n"
               "1024 tokens by default; --max-tokens 0 is the model's own limit.\n"
               "A FOLDER or a list is a data set: OUT mirrors its tree, and finished outputs are skipped.",
    .options =
        {
            {"model", 'm', "MODEL", FV_MODEL_HELP},
            {"output", 'o', "OUT", "a .sve, .npy or .safetensors file, a folder, or /dev/null"},
            {"format", 0, "NAME", "sve, npy (default), safetensors or vllm, where OUT does not tell"},
            {"files-from", 0, "FILE", "a list of pictures and folders, one a line; - is stdin"},
            {"null", '0', NULL, "the names in the list end in NUL, as from find -print0"},
            {"root", 0, "FOLDER", "the folder that OUT mirrors; by default the one that holds all inputs"},
            {"overwrite", 0, NULL, "encode a data set's finished pictures again"},
            {"failed", 0, "FILE", "where to list the pictures that failed; default OUT/.fovea/failed.txt"},
            {"gpus", 0, "LIST", "share the work among these cards, named as for --device, or all"},
        },
    .takes_settings = true,
    .run = run,
};
