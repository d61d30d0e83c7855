/* fovea encode: pictures to files of rows. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "api/passes.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/pool.h"
#include "cli/output.h"
#include "cli/readahead.h"
#include "cli/report.h"
#include "cli/targets.h"
#include "cli/vllm.h"

#define GPU_BATCH_TOKENS 4096
/* The next group is decoded while one is encoded. */
#define LARGEST_GROUP (FV_MOST_AHEAD / 2)

/* Neighbouring pictures that are encoded in one pass and then written side by side. */
typedef struct group {
    int first, count;
    const fv_decoded *decoded[LARGEST_GROUP];
    fovea_picture *pictures[LARGEST_GROUP];
    int pass_rows[LARGEST_GROUP], all_pass_rows;
    fovea_rows rows[LARGEST_GROUP];
    fovea_error errors[LARGEST_GROUP]; /* of encoding, or with rows, of writing */
    double milliseconds[LARGEST_GROUP];
    FILE *streams[LARGEST_GROUP]; /* for the lines */
} group;

typedef struct batch {
    const char *model;
    char **paths;
    fovea_settings settings;
    bool packs_on_cpu; /* only when asked to: it gains nothing */
    fv_targets targets;
    fv_readahead *reader;
    fovea_encoder *encoder; /* opened for the first readable picture */
    fv_pool *writers;
    int largest_group, written;
    double loaded_at;
    group group;
} batch;

/* Threads come after the encoder, whose opening forks. */
static fovea_status start(batch *work, fovea_error *error) {
    FV_TRY(fovea_encoder_open(work->model, &work->settings, &work->encoder, error));
    if (work->targets.format == FV_FORMAT_VLLM)
        FV_TRY(
            fv_check_vllm(fovea_model_describe(fovea_encoder_model(work->encoder)), &work->settings, error));
    work->loaded_at = fv_milliseconds();
    const char *folder = work->targets.folder;
    if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));
    const fovea_encoder_info *info = fovea_encoder_describe(work->encoder);
    const bool packs = info->backend != FOVEA_BACKEND_CPU || work->packs_on_cpu;
    work->largest_group = packs ? FV_MIN(LARGEST_GROUP, work->targets.count) : 1;
    FV_TRY(fv_pool_open(FV_MIN(FV_MIN(info->threads, FV_MOST_WRITERS), work->largest_group), &work->writers,
                        error));
    fv_readahead_start(work->reader, FV_MIN(info->threads - 1, work->largest_group), 2 * work->largest_group);
    return FOVEA_OK;
}

static const char *name_of(const batch *work, int index) {
    return strcmp(work->paths[index], "-") == 0 ? "stdin" : work->paths[index];
}

static int report_picture(const char *name, const fovea_error *error) {
    fv_print_line(stderr, "fovea: %s: %s", name, fv_cause(error, name));
    return error->status == FOVEA_ERROR_DEVICE ? FV_EXIT_DEVICE : FV_EXIT_FAILED;
}

/* The line goes to stderr when the rows themselves go to stdout. */
static FILE *stream_for_result(const char *out) {
    return fv_same_file(out, "/dev/stdout") && !fv_same_file(out, "/dev/null") ? stderr : stdout;
}

static void gather(batch *work, int first) {
    group *own = &work->group;
    own->first = first;
    own->count = own->all_pass_rows = 0;
    while (own->count < work->largest_group && first + own->count < work->targets.count) {
        const fv_decoded *decoded = fv_readahead_get(work->reader, first + own->count);
        if (!decoded)
            return;
        const int rows = fv_rows_in_pass(work->encoder, decoded->picture);
        if (own->count > 0 && own->all_pass_rows + rows > fv_pass_rows(work->encoder))
            return;
        own->decoded[own->count] = decoded;
        own->pictures[own->count] = decoded->picture;
        own->pass_rows[own->count++] = rows;
        own->all_pass_rows += rows;
    }
}

static void write_one(void *context, size_t index, int thread) {
    (void)thread;
    batch *work = context;
    group *own = &work->group;
    const double began = fv_milliseconds();
    const char *out = work->targets.paths[own->first + index];
    own->streams[index] = stream_for_result(out);
    if (own->rows[index].values)
        fv_write_rows(out, work->targets.format, work->encoder, &own->rows[index], &own->errors[index]);
    own->milliseconds[index] += fv_milliseconds() - began;
}

static int report_one(batch *work, int index) {
    const group *own = &work->group;
    const char *name = name_of(work, own->first + index), *out = work->targets.paths[own->first + index];
    const fovea_rows *rows = &own->rows[index];
    if (!rows->values)
        return report_picture(name, own->pictures[index] ? &own->errors[index] : &own->decoded[index]->error);
    if (own->errors[index].status != FOVEA_OK) {
        fv_print_line(stderr, "fovea: cannot write %s: %s", out, own->errors[index].message);
        return FV_EXIT_FAILED;
    }
    fv_print_line(own->streams[index], "%s: grid %dx%d, %d x %d values, %.1f ms -> %s", name,
                  rows->grid.columns, rows->grid.rows, rows->grid.tokens, rows->grid.row_width,
                  own->milliseconds[index], out);
    work->written++;
    return FV_EXIT_DONE;
}

static int encode_group(batch *work) {
    group *own = &work->group;
    const double began = fv_milliseconds();
    fovea_encode_many(work->encoder, own->pictures, (size_t)own->count, own->rows, own->errors);
    const double each_row = (fv_milliseconds() - began) / FV_MAX(own->all_pass_rows, 1);
    for (int i = 0; i < own->count; i++)
        own->milliseconds[i] = own->decoded[i]->milliseconds + each_row * own->pass_rows[i];
    fv_pool_run(work->writers, (size_t)own->count, write_one, work);
    int worst = FV_EXIT_DONE;
    for (int i = 0; i < own->count; i++) {
        const int status = report_one(work, i);
        worst = FV_MAX(worst, status);
    }
    return worst;
}

static void log_rate(const batch *work) {
    const double seconds = (fv_milliseconds() - work->loaded_at) / 1000;
    fv_log(&work->settings, FOVEA_LOG_INFO, "%d of %d pictures in %.3f s, %.1f a second", work->written,
           work->targets.count, seconds, work->written / seconds);
}

static int encode_all(batch *work) {
    int worst = FV_EXIT_DONE;
    for (int next = 0; next < work->targets.count; fv_readahead_release(work->reader, next)) {
        const fv_decoded *decoded = fv_readahead_get(work->reader, next);
        fovea_error error;
        if (decoded->picture && !work->encoder && start(work, &error) != FOVEA_OK)
            return fv_report(&error);
        int status;
        if (decoded->picture) {
            gather(work, next);
            status = encode_group(work);
            next += work->group.count;
        } else {
            status = report_picture(name_of(work, next++), &decoded->error);
        }
        worst = FV_MAX(worst, status);
    }
    if (work->encoder && work->targets.count > 1)
        log_rate(work);
    return worst;
}

static fovea_status prepare(const fv_arguments *arguments, batch *work, fovea_error *error) {
    if (!work->model)
        return FV_MISUSE(error, "encode needs a model: -m MODEL");
    if (arguments->operand_count == 0)
        return FV_MISUSE(error, "encode needs a picture, or - for stdin");
    int from_stdin = 0;
    for (int i = 0; i < arguments->operand_count; i++)
        from_stdin += strcmp(arguments->operands[i], "-") == 0;
    if (from_stdin > 1)
        return FV_MISUSE(error, "stdin holds one picture, but - is given %d times", from_stdin);
    fovea_default_settings(&work->settings);
    FV_TRY(fv_apply_settings(arguments, &work->settings, error));
    work->packs_on_cpu = work->settings.batch_tokens != 0;
    if (!work->settings.batch_tokens && arguments->operand_count > 1)
        work->settings.batch_tokens = GPU_BATCH_TOKENS;
    FV_TRY(fv_targets_choose(arguments, &work->targets, error));
    return fv_readahead_open(work->paths, work->targets.count, &work->reader, error);
}

static int run(const fv_arguments *arguments) {
    batch work = {.model = fv_argument(arguments, "model"), .paths = arguments->operands};
    fovea_error error;
    const bool ready = prepare(arguments, &work, &error) == FOVEA_OK;
    const int status = ready ? encode_all(&work) : fv_report(&error);
    fv_readahead_close(work.reader);
    fv_pool_close(work.writers);
    fovea_encoder_close(work.encoder);
    fv_targets_free(&work.targets);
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
