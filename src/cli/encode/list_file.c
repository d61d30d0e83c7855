#include "cli/encode/list_file.h"

#include <ctype.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/encode/stdin.h"
#include "cli/report.h"

#define LINE_ENDS "\r\n"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static fovea_status convert_utf16(char **text, size_t *size, fovea_error *error) {
    iconv_t converter = iconv_open("UTF-8", starts_with(*text, "\xff\xfe") ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)converter == -1)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "this system cannot convert UTF-16; save the list as UTF-8");
    size_t room = *size / 2 * 3;
    char *converted = calloc(room + 1, 1), *from = *text, *to = converted;
    const bool valid = converted && iconv(converter, &from, size, &to, &room) != (size_t)-1;
    const size_t stopped_at = (size_t)(from - *text);
    iconv_close(converter);
    if (!converted)
        return FV_NO_MEMORY(error, "the list");
    free(*text);
    *text = converted;
    *size = (size_t)(to - converted);
    return valid ? FOVEA_OK
                 : FV_FAIL(error, FOVEA_ERROR_FILE, "the UTF-16 is damaged at byte %zu", stopped_at);
}

/* Names are bytes, so only a byte-order mark makes the list an encoded text. */
static fovea_status load(const char *path, bool nul_ended, char **text, size_t *size, fovea_error *error) {
    FV_TRY(strcmp(path, "-") == 0 ? fv_read_stdin("list", text, size, error)
                                  : fv_read_file(path, FV_MOST_STDIN_MIB * FV_MIB, text, size, error));
    if (starts_with(*text, "\xff\xfe") || starts_with(*text, "\xfe\xff"))
        FV_TRY(convert_utf16(text, size, error));
    if (!nul_ended && strlen(*text) < *size)
        return FV_MISUSE(error, "it holds NUL bytes; give --null if they end the names, or save it as UTF-8");
    return FOVEA_OK;
}

fovea_status fv_read_list(const char *path, bool nul_ended, fv_name_taker *take, void *context,
                          fovea_error *error) {
    char *text = NULL;
    size_t size = 0;
    fovea_status status = load(path, nul_ended, &text, &size, error);
    if (status != FOVEA_OK)
        fv_add_context(error, "the list %s", strcmp(path, "-") == 0 ? "on stdin" : path);
    for (size_t at = 0; status == FOVEA_OK && at < size; at++) {
        at += fv_byte_order_mark(text + at, size - at); /* on any line, as lists get joined with cat */
        const char *name = text + at;
        at += strcspn(name, nul_ended ? "" : LINE_ENDS);
        text[at] = '\0';
        for (char *end = text + at; !nul_ended && end > name && isblank((unsigned char)end[-1]);)
            *--end = '\0';
        if (name[0])
            status = take(context, name, error);
    }
    free(text);
    return status;
}

bool fv_fits_a_line(const char *name) {
    return name[0] && !strpbrk(name, LINE_ENDS) && !isblank((unsigned char)name[strlen(name) - 1]);
}
