/* fovea encode: pictures to files of rows. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"
#include "base/clock.h"
#include "cli/output.h"
#include "cli/report.h"
#include "cli/targets.h"

#define MOST_STDIN_MIB 2048

typedef struct batch {
    const char *model;
    fovea_settings settings;
    fv_targets targets;
    fovea_encoder *encoder; /* opened for the first readable picture */
} batch;

static fovea_status read_stdin(char **bytes, size_t *size, fovea_error *error) {
    for (size_t capacity = FV_MIB; capacity <= MOST_STDIN_MIB * FV_MIB; capacity *= 2) {
        char *grown = realloc(*bytes, capacity);
        if (!grown)
            return FV_NO_MEMORY(error, "the picture");
        *bytes = grown;
        *size += fread(*bytes + *size, 1, capacity - *size, stdin);
        if (ferror(stdin))
            return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
        if (*size < capacity)
            return FOVEA_OK;
    }
    return FV_FAIL(error, FOVEA_ERROR_LIMIT, "the limit for a picture on stdin is %d MiB", MOST_STDIN_MIB);
}

static fovea_status read_picture(const char *path, fovea_picture **picture, fovea_error *error) {
    if (strcmp(path, "-") != 0)
        return fovea_picture_from_file(path, picture, error);
    char *bytes = NULL;
    size_t size = 0;
    fovea_status status = read_stdin(&bytes, &size, error);
    if (status == FOVEA_OK)
        status = fovea_picture_from_bytes(bytes, size, picture, error);
    free(bytes);
    return status;
}

static fovea_status start(batch *work, fovea_error *error) {
    FV_TRY(fovea_encoder_open(work->model, &work->settings, &work->encoder, error));
    const char *folder = work->targets.folder;
    if (folder && mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));
    return FOVEA_OK;
}

static int report_picture(const char *name, const fovea_error *error) {
    fv_print_line(stderr, "fovea: %s: %s", name, fv_cause(error, name));
    return error->status == FOVEA_ERROR_DEVICE ? FV_EXIT_DEVICE : FV_EXIT_FAILED;
}

/* The line goes to stderr when the rows themselves go to stdout. */
static FILE *stream_for_result(const char *out) {
    return fv_same_file(out, "/dev/stdout") && !fv_same_file(out, "/dev/null") ? stderr : stdout;
}

static int encode_picture(const batch *work, const fovea_picture *picture, const char *name, const char *out,
                          double decode_milliseconds) {
    FILE *stream = stream_for_result(out);
    const double began = fv_milliseconds() - decode_milliseconds;
    fovea_error error;
    fovea_rows rows;
    if (fovea_encode(work->encoder, picture, &rows, &error) != FOVEA_OK)
        return report_picture(name, &error);
    if (fv_write_rows(out, work->targets.format, work->encoder, &rows, &error) != FOVEA_OK) {
        fv_print_line(stderr, "fovea: cannot write %s: %s", out, error.message);
        return FV_EXIT_FAILED;
    }
    fv_print_line(stream, "%s: grid %dx%d, %d x %d values, %.1f ms -> %s", name, rows.grid.columns,
                  rows.grid.rows, rows.grid.tokens, rows.grid.row_width, fv_milliseconds() - began, out);
    return FV_EXIT_DONE;
}

static int encode_all(batch *work, char **paths) {
    int worst = FV_EXIT_DONE;
    for (int i = 0; i < work->targets.count; i++) {
        const char *name = strcmp(paths[i], "-") == 0 ? "stdin" : paths[i];
        fovea_error error;
        fovea_picture *picture = NULL;
        const double began = fv_milliseconds();
        const fovea_status decoded = read_picture(paths[i], &picture, &error);
        const double decode_milliseconds = fv_milliseconds() - began;
        if (decoded == FOVEA_OK && !work->encoder && start(work, &error) != FOVEA_OK) {
            fovea_picture_close(picture);
            return fv_report(&error);
        }
        const int status = decoded == FOVEA_OK ? encode_picture(work, picture, name, work->targets.paths[i],
                                                                decode_milliseconds)
                                               : report_picture(name, &error);
        fovea_picture_close(picture);
        worst = FV_MAX(worst, status);
    }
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
    return fv_targets_choose(arguments, &work->targets, error);
}

static int run(const fv_arguments *arguments) {
    batch work = {.model = fv_argument(arguments, "model")};
    fovea_error error;
    const bool ready = prepare(arguments, &work, &error) == FOVEA_OK;
    const int status = ready ? encode_all(&work, arguments->operands) : fv_report(&error);
    fovea_encoder_close(work.encoder);
    fv_targets_free(&work.targets);
    return status;
}

const fv_command fv_encode_command = {
    .name = "encode",
    .summary = "write the embedding rows of pictures to files",
    .usage = "fovea encode -m MODEL PICTURE... -o OUT [OPTION...]",
    .details = "Encodes each PICTURE (- is stdin) and prints its grid and time. A picture gets at most\n"
               "1024 tokens by default; --max-tokens 0 is the model's own limit.",
    .options =
        {
            {"model", 'm', "MODEL", FV_MODEL_HELP},
            {"output", 'o', "OUT", "a .sve, .npy or .safetensors file, or a folder"},
            {"format", 0, "NAME", "sve, npy (default) or safetensors, where OUT does not tell"},
        },
    .takes_settings = true,
    .run = run,
};
