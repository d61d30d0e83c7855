#include "cli/encode/mirror.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <wchar.h>
#include <wctype.h>

#include "cli/encode/paths.h"
#include "cli/encode/table.h"

#define TAG_LENGTH (sizeof "~1f0c93ab" - 1)

/* Such a folder could stand where a picture's output must go. */
static bool is_named_as_output(const char *part, const char *extension) {
    const char *own = fv_find_extension(part);
    return own && strcasecmp(own + 1, extension) == 0;
}

/* Appends `part` and `ending`, with a tag between them if there is a variant or they are too long. */
static int append(char *name, const char *part, int variant, const char *ending) {
    const size_t end = strlen(name), room = PATH_MAX - end, longest = NAME_MAX - strlen(ending);
    const unsigned tag = (uint32_t)fv_hash_text(fv_hash_number(0, (uint64_t)variant), part);
    const int length =
        variant || strlen(part) > longest
            ? snprintf(name + end, room, "%.*s~%08x%s",
                       fv_whole_characters(part, strlen(part), longest - TAG_LENGTH), part, tag, ending)
            : snprintf(name + end, room, "%s%s", part, ending);
    return (size_t)length < room ? 0 : ENAMETOOLONG;
}

int fv_mirror_name(const char *picture, const char *extension, int variant, char *name) {
    name[0] = '\0';
    for (const char *slash; (slash = strchr(picture, '/')); picture = slash + 1) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - picture), picture);
        const bool is_reserved = !name[0] && strcasecmp(folder, FV_STATE_FOLDER) == 0;
        if (append(name, folder, is_reserved || is_named_as_output(folder, extension), "/") != 0)
            return ENAMETOOLONG;
    }
    char ending[32];
    snprintf(ending, sizeof ending, ".%s", extension);
    return append(name, picture, variant, ending);
}

/* Moves past one character, or one byte if there is none. Upper case comes first, as it has one sigma. */
static wint_t take_folded(const char **text) {
    const unsigned char first = (unsigned char)**text;
    wchar_t letter;
    const size_t length = first < 0x80 ? 0 : mbrtowc(&letter, *text, strnlen(*text, 4), &(mbstate_t){0});
    if (length < 2 || length > 4) {
        ++*text;
        return (wint_t)tolower(first);
    }
    *text += length;
    return towlower(towupper((wint_t)letter));
}

uint64_t fv_caseless_hash(const char *name, locale_t unicode) {
    locale_t before = uselocale(unicode);
    uint64_t hash = 0;
    while (*name)
        hash = fv_hash_number(hash, take_folded(&name));
    uselocale(before);
    return hash;
}
