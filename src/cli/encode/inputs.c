#include "cli/encode/inputs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "cli/encode/list_file.h"
#include "cli/encode/paths.h"
#include "cli/encode/table.h"
#include "cli/encode/walk.h"
#include "cli/progress.h"
#include "cli/report.h"

typedef struct gathering {
    fv_inputs *inputs;
    fv_table seen; /* absolute paths of files and folders */
    fv_walker walker;
} gathering;

/* `facts` is NULL if there are none. */
static fovea_status append(fv_inputs *inputs, const char *path, const struct stat *facts, int trouble,
                           fovea_error *error) {
    fv_input *items = fv_make_room(inputs->items, inputs->count, &inputs->capacity, sizeof *items);
    if (!items)
        return FV_NO_MEMORY(error, "the list of pictures");
    inputs->items = items;
    fv_input input = {.path = strdup(path), .trouble = (int16_t)trouble};
    if (!input.path)
        return FV_NO_MEMORY(error, "the list of pictures");
    if (facts && S_ISREG(facts->st_mode)) {
        input.identity = fv_file_identity(facts);
        input.stamp = fv_file_stamp(facts);
        input.size = (uint32_t)FV_MIN(facts->st_size, (off_t)UINT32_MAX);
    }
    items[inputs->count++] = input;
    return FOVEA_OK;
}

/* Each is opened as it was given, so pipes and repeats are welcome. */
static fovea_status take_pictures(const fv_arguments *arguments, fv_inputs *inputs, fovea_error *error) {
    for (int i = 0; i < arguments->operand_count; i++) {
        const char *path = arguments->operands[i];
        const bool is_stdin = strcmp(path, "-") == 0;
        struct stat facts;
        const bool found = (is_stdin ? fstat(STDIN_FILENO, &facts) : stat(path, &facts)) == 0;
        FV_TRY(append(inputs, path, found ? &facts : NULL, 0, error));
        inputs->items[i].is_stdin = is_stdin;
    }
    return FOVEA_OK;
}

/* With a second hash beside the key, two paths are not taken for one even among billions. */
static fovea_status is_new(void *context, const char *absolute, bool *fresh, fovea_error *error) {
    gathering *self = context;
    const uint64_t key = fv_hash_text(0, absolute);
    const size_t check = (size_t)fv_hash_text(key, absolute), *found = fv_table_find(&self->seen, key);
    *fresh = !found || *found != check;
    return fv_table_set(&self->seen, key, check) ? FOVEA_OK : FV_NO_MEMORY(error, "the list of pictures");
}

static fovea_status is_new_path(void *context, const char *path, bool *fresh, fovea_error *error) {
    const gathering *self = context;
    char absolute[PATH_MAX];
    const bool fits = fv_join_path(self->inputs->current_folder, path, absolute) == 0;
    return is_new(context, fits ? absolute : path, fresh, error);
}

static fovea_status take_file(void *context, const char *path, const struct stat *facts, int trouble,
                              fovea_error *error) {
    fv_inputs *inputs = ((gathering *)context)->inputs;
    fv_show_count("pictures found", inputs->count);
    return append(inputs, path, facts, trouble, error);
}

static void widen_top(fv_inputs *inputs, const char *folder) {
    if (!inputs->top[0])
        memcpy(inputs->top, folder, strlen(folder) + 1);
    while (!fv_path_below(inputs->top, folder))
        fv_cut_last_part(inputs->top);
}

static fovea_status take_name(gathering *self, const char *name, bool is_listed, fovea_error *error) {
    fv_inputs *inputs = self->inputs;
    char clean[PATH_MAX], absolute[PATH_MAX];
    int trouble = fv_clean_path(name, clean);
    if (!trouble)
        trouble = fv_join_path(inputs->current_folder, clean, absolute);
    if (trouble)
        return take_file(self, name, NULL, trouble, error);
    bool fresh;
    FV_TRY(is_new(self, absolute, &fresh, error));
    if (!fresh)
        return FOVEA_OK;
    struct stat facts;
    if (stat(clean, &facts) != 0)
        return take_file(self, clean, NULL, errno, error);
    if (!S_ISDIR(facts.st_mode) && !S_ISREG(facts.st_mode)) /* opening a pipe would wait for ever */
        return take_file(self, clean, NULL, FV_NOT_REGULAR, error);
    if (S_ISREG(facts.st_mode))
        fv_cut_last_part(absolute);
    /* So the start of a list of relative names has the same top as the whole. */
    widen_top(inputs, is_listed && clean[0] != '/' ? inputs->current_folder : absolute);
    return S_ISREG(facts.st_mode) ? take_file(self, clean, &facts, 0, error)
                                  : fv_walk(&self->walker, clean, error);
}

static fovea_status take_listed(void *context, const char *name, fovea_error *error) {
    return take_name(context, name, true, error);
}

static fovea_status take_data_set(const fv_arguments *arguments, fv_inputs *inputs, fovea_error *error) {
    if (!getcwd(inputs->current_folder, sizeof inputs->current_folder))
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot find the current folder: %s", strerror(errno));
    gathering self = {.inputs = inputs,
                      .walker = {.is_new = is_new_path, .take = take_file, .context = &self}};
    const char *list = fv_argument(arguments, "files-from"), *out = fv_argument(arguments, "output");
    struct stat facts;
    if (out && stat(out, &facts) == 0)
        self.walker.output_folder = fv_file_identity(&facts);
    fovea_status status = FOVEA_OK;
    for (int i = 0; status == FOVEA_OK && i < arguments->operand_count; i++)
        status = take_name(&self, arguments->operands[i], false, error);
    if (status == FOVEA_OK && list)
        status = fv_read_list(list, fv_argument(arguments, "null"), take_listed, &self, error);
    fv_table_free(&self.seen);
    fv_erase_status();
    inputs->ignored = self.walker.ignored;
    if (status == FOVEA_OK && !inputs->count && arguments->operand_count)
        return FV_FAIL(error, FOVEA_ERROR_FILE,
                       "no pictures in %s (%zu other files); in a folder they end in%s",
                       arguments->operands[0], inputs->ignored, fv_picture_extensions);
    return status;
}

static bool is_folder(const char *path) {
    struct stat facts;
    return strcmp(path, "-") != 0 && stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

fovea_status fv_inputs_gather(const fv_arguments *arguments, fv_inputs *inputs, fovea_error *error) {
    const char *list = fv_argument(arguments, "files-from");
    if (arguments->operand_count == 0 && !list)
        return FV_MISUSE(error, "encode needs a picture, a folder, --files-from, or - for stdin");
    if (fv_argument(arguments, "null") && !list)
        return FV_MISUSE(error, "--null describes a list, so it needs --files-from");
    inputs->is_data_set = list || fv_argument(arguments, "root");
    int from_stdin = 0;
    for (int i = 0; i < arguments->operand_count; i++) {
        from_stdin += strcmp(arguments->operands[i], "-") == 0;
        inputs->is_data_set = inputs->is_data_set || is_folder(arguments->operands[i]);
    }
    if (from_stdin > 1)
        return FV_MISUSE(error, "stdin holds one picture, but - is given %d times", from_stdin);
    if (from_stdin && inputs->is_data_set)
        return FV_MISUSE(error, "a picture on stdin cannot join a data set; a list there is --files-from -");
    return (inputs->is_data_set ? take_data_set : take_pictures)(arguments, inputs, error);
}

void fv_inputs_free(fv_inputs *inputs) {
    for (size_t i = 0; i < inputs->count; i++)
        free(inputs->items[i].path);
    free(inputs->items);
}

const char *fv_input_name(const fv_input *input) {
    return input->is_stdin ? "stdin" : input->path;
}

const char *fv_trouble_text(int trouble) {
    return trouble == FV_NOT_REGULAR ? "not a regular file" : strerror(trouble);
}
