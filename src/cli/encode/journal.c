#include "cli/encode/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel_files.h"
#include "cli/encode/table.h"
#include "cli/output.h"

#define RECORDS_PER_READ 512

struct fv_journal {
    fv_path path;
    int lock, file;
    fv_record *records; /* one for each name */
    size_t count, capacity;
    fv_table places; /* from a name to its index in `records` */
};

static fovea_status refuse(const char *verb, const char *path, fovea_error *error) {
    return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot %s %s: %s", verb, path, strerror(errno));
}

/* A POSIX lock ends with the process, and is not passed on to the children that ask the drivers. A file
 * system without locks is used without. */
static fovea_status lock(fv_journal *self, const char *state, fovea_error *error) {
    const fv_path path = fv_path_of("%s/lock", state);
    self->lock = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (self->lock < 0)
        return refuse("write", path.text, error);
    const struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(self->lock, F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES))
        return FV_FAIL(error, FOVEA_ERROR_FILE, "another fovea encode is writing to this folder: it holds %s",
                       path.text);
    return FOVEA_OK;
}

static fovea_status remember(fv_journal *self, fv_record record, fovea_error *error) {
    const size_t *place = fv_table_find(&self->places, record.name);
    if (place) {
        self->records[*place] = record;
        return FOVEA_OK;
    }
    fv_record *records = fv_make_room(self->records, self->count, &self->capacity, sizeof *records);
    if (records)
        self->records = records;
    if (!records || !fv_table_set(&self->places, record.name, self->count))
        return FV_NO_MEMORY(error, "the journal");
    records[self->count++] = record;
    return FOVEA_OK;
}

/* Damage needs no check: a record that is not what was written proves nothing. */
static fovea_status read_records(fv_journal *self, size_t *bytes, fovea_error *error) {
    fv_record batch[RECORDS_PER_READ];
    size_t whole = 0;
    for (ssize_t got; (got = pread(self->file, batch, sizeof batch, (off_t)whole)) != 0;) {
        if (got < 0)
            return refuse("read", self->path.text, error);
        const size_t count = (size_t)got / sizeof *batch;
        *bytes = whole + (size_t)got;
        if (count == 0)
            break;
        for (size_t i = 0; i < count; i++)
            if (batch[i].name &&
                batch[i].owner) /* a crash or a full disk can leave zeros, from any field on */
                FV_TRY(remember(self, batch[i], error));
        whole += count * sizeof *batch;
    }
    return FOVEA_OK;
}

static fovea_status open_file(fv_journal *self, fovea_error *error) {
    if (self->file >= 0)
        close(self->file);
    self->file = open(self->path.text, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    return self->file < 0 ? refuse("write", self->path.text, error) : FOVEA_OK;
}

fovea_status fv_journal_open(const char *state, fv_journal **opened, fovea_error *error) {
    fv_journal *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return FV_NO_MEMORY(error, "the journal");
    self->lock = self->file = -1;
    self->path = fv_path_of("%s/journal", state);
    FV_TRY(lock(self, state, error));
    FV_TRY(open_file(self, error));
    size_t bytes = 0;
    FV_TRY(read_records(self, &bytes, error));
    /* Records that later ones replace go, and so does one that was cut short. */
    const fv_piece current = {self->records, self->count * sizeof *self->records};
    if (bytes == current.size)
        return FOVEA_OK;
    FV_TRY(fv_name_output(self->path.text, fv_output_write(self->path.text, &current, 1, error), error));
    return open_file(self, error);
}

const fv_record *fv_journal_find(const fv_journal *journal, uint64_t name) {
    const size_t *place = fv_table_find(&journal->places, name);
    return place ? &journal->records[*place] : NULL;
}

fovea_status fv_journal_claim(fv_journal *journal, uint64_t name, uint64_t owner, fovea_error *error) {
    return remember(journal, (fv_record){name, owner, 0}, error);
}

void fv_journal_forget(fv_journal *journal) {
    fv_table_free(&journal->places);
    free(journal->records);
    journal->records = NULL;
    journal->count = journal->capacity = 0;
}

fovea_status fv_journal_append(fv_journal *journal, const fv_record *records, size_t count,
                               fovea_error *error) {
    const fv_piece piece = {records, count * sizeof *records};
    return fv_name_output(journal->path.text, fv_output_append(journal->file, piece, error), error);
}

void fv_journal_close(fv_journal *journal) {
    if (!journal)
        return;
    fv_journal_forget(journal);
    if (journal->file >= 0)
        close(journal->file);
    if (journal->lock >= 0)
        close(journal->lock);
    free(journal);
}
