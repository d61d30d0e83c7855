#include "cli/targets.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "cli/output.h"
#include "cli/report.h"

/* Leaves room in a file name for a number and the longest extension. */
#define LONGEST_STEM (NAME_MAX - 24)

/* JSON objects serve as hash tables here: a command line may name tens of thousands of pictures. */

typedef struct key {
    char text[NAME_MAX + 1];
} key;

/* The last dot of a file name, unless it starts the name. */
static const char *find_extension(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot == name ? NULL : dot;
}

static fovea_status choose_kind(const fv_arguments *arguments, const char *out, fv_targets *targets,
                                fovea_error *error) {
    const char *asked = fv_argument(arguments, "format");
    targets->format = asked ? fv_format_by_name(asked) : FV_FORMAT_NPY;
    if (targets->format == FV_FORMAT_UNKNOWN)
        return FV_MISUSE(error, "format must be sve, npy, safetensors or vllm, not \"%s\"", asked);

    struct stat facts;
    const bool exists = stat(out, &facts) == 0;
    const char *extension = find_extension(basename(out));
    if (exists ? S_ISDIR(facts.st_mode) : !extension) {
        targets->folder = out;
        return FOVEA_OK;
    }
    const fv_format named = extension ? fv_format_by_name(extension + 1) : FV_FORMAT_UNKNOWN;
    if (arguments->operand_count > 1 && !fv_same_file(out, "/dev/null"))
        return FV_MISUSE(error, "%d pictures need a folder as the output, not %s", arguments->operand_count,
                         out);
    if (named == FV_FORMAT_UNKNOWN && !asked && (!exists || S_ISREG(facts.st_mode)))
        return FV_MISUSE(error, "the output must end in .sve, .npy, .safetensors or / for a folder: %s", out);
    if (named != FV_FORMAT_UNKNOWN && asked && named != targets->format)
        return FV_MISUSE(error, "--format %s contradicts the output's name: %s", asked, out);
    if (named != FV_FORMAT_UNKNOWN)
        targets->format = named;
    return FOVEA_OK;
}

/* "photos/cat.jpg" gives "cat", or "cat-2" with that number. */
static key stem_of(const char *picture, int number) {
    const char *name = strcmp(picture, "-") == 0 ? "stdin" : basename(picture);
    const char *extension = find_extension(name);
    int length = (int)FV_MIN(extension ? (size_t)(extension - name) : strlen(name), LONGEST_STEM);
    while (length > 0 && (name[length] & 0xc0) == 0x80) /* never cut inside a UTF-8 character */
        length--;
    key stem;
    if (number > 1)
        snprintf(stem.text, sizeof stem.text, "%.*s-%d", length, name, number);
    else
        snprintf(stem.text, sizeof stem.text, "%.*s", length, name);
    return stem;
}

/* The folder may be on a file system that ignores case. */
static key folded(key name) {
    for (char *c = name.text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return name;
}

/* `stems` holds every picture's own stem, with the last number that was given out for it. Numbered names
 * skip those, so that cat-2.jpg keeps its name when two cat.jpg come before it. */
static key take_stem(json_t *stems, const char *picture) {
    json_t *last = json_object_get(stems, folded(stem_of(picture, 1)).text);
    int number = (int)json_integer_value(last) + 1;
    while (number > 1 && json_object_get(stems, folded(stem_of(picture, number)).text))
        number++;
    json_integer_set(last, number);
    return stem_of(picture, number);
}

static bool name_in_folder(char **pictures, fv_targets *targets) {
    const char *separator = basename(targets->folder)[0] ? "/" : "";
    json_t *stems = json_object();
    bool made = true;
    for (int i = 0; made && i < targets->count; i++)
        made = json_object_set_new_nocheck(stems, folded(stem_of(pictures[i], 1)).text, json_integer(0)) == 0;
    for (int i = 0; made && i < targets->count; i++) {
        char *path = NULL;
        made = asprintf(&path, "%s%s%s.%s", targets->folder, separator, take_stem(stems, pictures[i]).text,
                        fv_format_extension(targets->format)) >= 0;
        targets->paths[i] = made ? path : NULL;
    }
    json_decref(stems);
    return made;
}

static fovea_status name_outputs(const fv_arguments *arguments, const char *out, fv_targets *targets,
                                 fovea_error *error) {
    targets->paths = calloc((size_t)arguments->operand_count, sizeof *targets->paths);
    if (!targets->paths)
        return FV_NO_MEMORY(error, "the output names");
    targets->count = arguments->operand_count;
    bool named = !targets->folder || name_in_folder(arguments->operands, targets);
    for (int i = 0; named && !targets->folder && i < targets->count; i++) {
        targets->paths[i] = strdup(out);
        named = targets->paths[i] != NULL;
    }
    if (!named)
        return FV_NO_MEMORY(error, "the output names");
    return FOVEA_OK;
}

/* Names a regular file whatever the path to it; empty for anything else. */
static key identity_of(const char *path) {
    key identity = {""};
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        snprintf(identity.text, sizeof identity.text, "%jx:%jx", (uintmax_t)facts.st_dev,
                 (uintmax_t)facts.st_ino);
    return identity;
}

static bool add_input(json_t *inputs, const char *path) {
    const key identity = identity_of(path);
    return !identity.text[0] || json_object_set_new(inputs, identity.text, json_true()) == 0;
}

/* A checkpoint's weights have the same extension as one of the output formats. */
static bool add_model(json_t *inputs, const char *model) {
    DIR *folder = opendir(model);
    if (!folder)
        return add_input(inputs, model);
    bool added = true;
    for (const struct dirent *entry; added && (entry = readdir(folder));) {
        char path[PATH_MAX];
        if (fnmatch("model*.safetensors", entry->d_name, 0) == 0 &&
            snprintf(path, sizeof path, "%s/%s", model, entry->d_name) < (int)sizeof path)
            added = add_input(inputs, path);
    }
    closedir(folder);
    return added;
}

static fovea_status protect_inputs(const fv_arguments *arguments, const fv_targets *targets,
                                   fovea_error *error) {
    json_t *inputs = json_object();
    bool added = add_model(inputs, fv_argument(arguments, "model"));
    for (int i = 0; added && i < targets->count; i++) {
        const char *picture = arguments->operands[i];
        added = add_input(inputs, strcmp(picture, "-") == 0 ? "/dev/stdin" : picture);
    }
    fovea_status status = added ? FOVEA_OK : FV_NO_MEMORY(error, "the list of inputs");
    for (int i = 0; status == FOVEA_OK && i < targets->count; i++)
        if (json_object_get(inputs, identity_of(targets->paths[i]).text))
            status = FV_MISUSE(error, "the output would overwrite an input: %s", targets->paths[i]);
    json_decref(inputs);
    return status;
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

fovea_status fv_targets_choose(const fv_arguments *arguments, fv_targets *targets, fovea_error *error) {
    *targets = (fv_targets){.folder = NULL};
    const char *out = fv_argument(arguments, "output");
    if (!out || !out[0])
        return FV_MISUSE(error, "encode needs an output: -o OUT");
    if (strcmp(out, "-") == 0)
        return FV_MISUSE(error, "the output cannot be -; use -o /dev/stdout");
    FV_TRY(choose_kind(arguments, out, targets, error));
    FV_TRY(name_outputs(arguments, out, targets, error));
    FV_TRY(protect_inputs(arguments, targets, error));
    if ((targets->folder ? check_folder(out, error) : fv_output_check(out, error)) != FOVEA_OK)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot write %s: %s", out, error->message);
    return FOVEA_OK;
}

void fv_targets_free(fv_targets *targets) {
    for (int i = 0; i < targets->count; i++)
        free(targets->paths[i]);
    free(targets->paths);
}
