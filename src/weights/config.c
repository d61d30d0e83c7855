#include "weights/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "weights/files.h"

#define MAX_CONFIG_BYTES (64 * FV_MIB)

/* The length of the string, bare word or single character at `text`. */
static size_t token_length(const char *text) {
    if (*text != '"') {
        const size_t word = strcspn(text, "\"{}[],: \t\r\n");
        return word ? word : 1;
    }
    size_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

static bool is_beyond_json(const char *token, size_t length) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < FV_COUNT(words); i++)
        if (length == strlen(words[i]) && memcmp(token, words[i], length) == 0)
            return true;
    if (length < 19)
        return false;
    char *end;
    errno = 0;
    (void)strtoll(token, &end, 10);
    return errno == ERANGE && end == token + length;
}

/* `strict` needs room for twice `size`, as "NaN" grows. Returns its length. */
static size_t make_strict(const char *text, size_t size, char *strict) {
    static const char null[4] = {'n', 'u', 'l', 'l'};
    size_t used = 0;
    for (size_t at = fv_byte_order_mark(text, size); at < size;) {
        const size_t length = token_length(text + at);
        const bool replaced = is_beyond_json(text + at, length);
        const size_t written = replaced ? sizeof null : length;
        memcpy(strict + used, replaced ? null : text + at, written);
        used += written;
        at += length;
    }
    return used;
}

static fovea_status parse(const char *text, size_t size, json_t **object, fovea_error *error) {
    char *strict = malloc(2 * size + 1);
    if (!strict)
        return FV_NO_MEMORY(error, "the file's contents");
    json_error_t fault;
    json_t *root;
    const fovea_status status = fv_json_load(strict, make_strict(text, size, strict),
                                             JSON_DECODE_ANY | JSON_ALLOW_NUL, &root, &fault, error);
    free(strict);
    FV_TRY(status);
    if (!root)
        return FV_FAIL(error, FOVEA_ERROR_MODEL, "line %d: %s", fault.line, fault.text);
    if (!json_is_object(root)) {
        json_decref(root);
        return FV_FAIL(error, FOVEA_ERROR_MODEL, "not a JSON object");
    }
    *object = root;
    return FOVEA_OK;
}

fovea_status fv_config_load(const char *folder, const char *name, json_t **object, fovea_error *error) {
    *object = NULL;
    fv_path path;
    FV_TRY(fv_format_path(path, error, "%s/%s", folder, name));
    char *text;
    size_t size;
    fovea_status status = fv_read_file(path, MAX_CONFIG_BYTES, &text, &size, error);
    if (status == FOVEA_OK)
        status = parse(text, size, object, error);
    free(text);
    if (status != FOVEA_OK)
        fv_add_context(error, "%s", name);
    return status;
}
