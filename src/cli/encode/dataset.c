#include "cli/encode/dataset.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/kernel_files.h"
#include "base/memory.h"
#include "cli/encode/guard.h"
#include "cli/encode/mirror.h"
#include "cli/encode/paths.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/report.h"

/* Beside the errno values that naming can give. */
#define OUTSIDE_ROOT (-2)

struct fv_dataset {
    fv_dataset_request request;
    const char *current_folder;
    char root[PATH_MAX];
    locale_t unicode;
    fv_journal *journal;
    fv_table swept; /* folders */
};

/* One of the names that a picture may have. */
typedef struct naming {
    char path[PATH_MAX];
    fv_record record; /* without a proof */
} naming;

static int name_variant(const fv_dataset *self, const fv_input *input, int variant, naming *result) {
    char absolute[PATH_MAX], name[PATH_MAX];
    if (fv_join_path(self->current_folder, input->path, absolute) != 0)
        return ENAMETOOLONG;
    const char *below = fv_path_below(self->root, absolute);
    if (!below || !below[0])
        return OUTSIDE_ROOT;
    if (fv_mirror_name(below, self->request.extension, variant, name) != 0)
        return ENAMETOOLONG;
    result->record = (fv_record){fv_caseless_hash(name, self->unicode), fv_hash_text(0, below), 0};
    return fv_join_path(self->request.folder, name, result->path);
}

/* The output's own size and date are in it, as a killed run may have replaced the file and left no record.
 * Its time of last change is not, so that the folder can be moved and its permissions changed. */
static uint64_t proof_of(const fv_dataset *self, const fv_input *input, const struct stat *output) {
    uint64_t proof = fv_hash_number(self->request.recipe, input->stamp);
    proof = fv_hash_number(proof, (uint64_t)output->st_size);
    proof = fv_hash_number(proof, (uint64_t)output->st_mtim.tv_sec);
    return fv_hash_number(proof, (uint64_t)output->st_mtim.tv_nsec);
}

static bool owns(const fv_dataset *self, const naming *name) {
    const fv_record *known = fv_journal_find(self->journal, name->record.name);
    return known && known->owner == name->record.owner;
}

/* The first name that is free or its own; but a tagged one stays when the plain one turns out to be free. */
static int choose_name(const fv_dataset *self, fv_input *input, naming *chosen) {
    for (int variant = 0; variant < UINT8_MAX; variant++) {
        const int failure = name_variant(self, input, variant, chosen);
        input->variant = (uint8_t)variant;
        if (failure || owns(self, chosen))
            return failure;
        naming next;
        if (!fv_journal_find(self->journal, chosen->record.name) &&
            (name_variant(self, input, variant + 1, &next) != 0 || !owns(self, &next)))
            return 0;
    }
    return EEXIST;
}

/* A killed run's temporary files lie beside the outputs that it did not finish. */
static fovea_status sweep_beside(fv_dataset *self, char *path, fovea_error *error) {
    fv_cut_last_part(path);
    const uint64_t key = fv_hash_text(0, path);
    if (fv_table_find(&self->swept, key))
        return FOVEA_OK;
    fv_output_sweep(path);
    return fv_table_set(&self->swept, key, 0) ? FOVEA_OK : FV_NO_MEMORY(error, "the list of folders");
}

static fovea_status settle(fv_dataset *self, fv_input *input, bool *finished, fovea_error *error) {
    if (input->trouble)
        return FOVEA_OK;
    naming name;
    const int trouble = choose_name(self, input, &name);
    if (trouble == OUTSIDE_ROOT)
        return FV_MISUSE(error, "%s lies outside %s, the root that %s mirrors; give another --root or output",
                         input->path, self->root, self->request.folder);
    input->trouble = (int16_t)trouble;
    if (trouble)
        return FOVEA_OK;
    struct stat output;
    FV_TRY(fv_guard_check(self->request.guarded, name.path, &output, error));
    const fv_record *known = fv_journal_find(self->journal, name.record.name);
    if (known && S_ISREG(output.st_mode)) {
        input->has_stale_output = known->proof != proof_of(self, input, &output);
        *finished = !input->has_stale_output && !self->request.overwrite;
    }
    if (!known)
        FV_TRY(fv_journal_claim(self->journal, name.record.name, name.record.owner, error));
    return *finished ? FOVEA_OK : sweep_beside(self, name.path, error);
}

static fovea_status settle_all(fv_dataset *self, fv_inputs *inputs, fovea_error *error) {
    fovea_status status = FOVEA_OK;
    size_t kept = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        bool finished = false;
        if (status == FOVEA_OK)
            status = settle(self, &inputs->items[i], &finished, error);
        if (finished)
            free(inputs->items[i].path);
        else
            inputs->items[kept++] = inputs->items[i];
        fv_show_count("outputs checked", i);
    }
    fv_erase_status();
    inputs->count = kept;
    return status;
}

/* The folder remembers its root, so that a list of some of its pictures gives them the same names. */
static fovea_status choose_root(fv_dataset *self, const fv_inputs *inputs, const char *remembered,
                                fovea_error *error) {
    const char *given = self->request.root;
    if (!given) /* the same folder may be reached by another path this time */
        given = remembered[0] == '/' && !fv_same_file(remembered, inputs->top) ? remembered : inputs->top;
    char clean[PATH_MAX];
    int failure = fv_clean_path(given[0] ? given : ".", clean);
    if (!failure)
        failure = fv_join_path(self->current_folder, clean, self->root);
    return failure ? FV_MISUSE(error, "cannot use the root %s: %s", given, strerror(failure)) : FOVEA_OK;
}

static fovea_status plan(fv_dataset *self, const char *state, fv_inputs *inputs, fovea_error *error) {
    const fv_path file = fv_path_of("%s/root", state);
    char *text = NULL;
    size_t size;
    if (access(file.text, F_OK) == 0 && fv_read_file(file.text, PATH_MAX, &text, &size, error) != FOVEA_OK) {
        fv_add_context(error, "cannot read %s", file.text);
        return error->status;
    }
    const char *remembered = text ? text : "";
    const fovea_status status = choose_root(self, inputs, remembered, error);
    const bool is_known = strcmp(remembered, self->root) == 0;
    free(text);
    FV_TRY(status);
    FV_TRY(settle_all(self, inputs, error));
    if (is_known || !inputs->top[0])
        return FOVEA_OK;
    const fv_piece root = {self->root, strlen(self->root)};
    return fv_name_output(file.text, fv_output_write(file.text, &root, 1, error), error);
}

fovea_status fv_dataset_open(const fv_dataset_request *request, fv_inputs *inputs, fv_dataset **opened,
                             fovea_error *error) {
    fv_dataset *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return FV_NO_MEMORY(error, "the output names");
    self->request = *request;
    self->current_folder = inputs->current_folder;
    errno = 0;
    self->unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!self->unicode && fv_memory_ran_out()) /* without the locale, some names would differ */
        return FV_NO_MEMORY(error, "the output names");
    const fv_path state = fv_path_of("%s/" FV_STATE_FOLDER, request->folder);
    FV_TRY(fv_name_output(state.text, fv_output_make_folders(state.text, error), error));
    FV_TRY(fv_journal_open(state.text, &self->journal, error));
    fv_output_sweep(state.text);
    const fovea_status status = plan(self, state.text, inputs, error);
    fv_journal_forget(self->journal);
    fv_table_free(&self->swept);
    return status;
}

void fv_dataset_output(const fv_dataset *dataset, const fv_input *input, char *path) {
    naming name = {.path = ""};
    name_variant(dataset, input, input->variant, &name);
    memcpy(path, name.path, strlen(name.path) + 1);
}

fv_record fv_dataset_record(const fv_dataset *dataset, const fv_input *input) {
    naming name = {.path = ""};
    struct stat output;
    if (name_variant(dataset, input, input->variant, &name) == 0 && stat(name.path, &output) == 0)
        name.record.proof = proof_of(dataset, input, &output);
    return name.record;
}

fovea_status fv_dataset_note(fv_dataset *dataset, const fv_record *records, size_t count,
                             fovea_error *error) {
    return fv_journal_append(dataset->journal, records, count, error);
}

void fv_dataset_close(fv_dataset *dataset) {
    if (!dataset)
        return;
    fv_journal_close(dataset->journal);
    if (dataset->unicode)
        freelocale(dataset->unicode);
    free(dataset);
}
