#include "cli/encode/flat_names.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "cli/encode/paths.h"

/* Leaves room in a file name for a number and the longest extension. */
#define LONGEST_STEM (NAME_MAX - 24)

typedef struct key {
    char text[NAME_MAX + 1];
} key;

/* "photos/cat.jpg" gives "cat", or "cat-2" with that number. */
static key stem_of(const fv_input *picture, int number) {
    const char *name = basename(fv_input_name(picture));
    const char *extension = fv_find_extension(name);
    const int length =
        fv_whole_characters(name, extension ? (size_t)(extension - name) : strlen(name), LONGEST_STEM);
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
static key take_stem(json_t *stems, const fv_input *picture) {
    json_t *last = json_object_get(stems, folded(stem_of(picture, 1)).text);
    int number = (int)json_integer_value(last) + 1;
    while (number > 1 && json_object_get(stems, folded(stem_of(picture, number)).text))
        number++;
    json_integer_set(last, number);
    return stem_of(picture, number);
}

/* A JSON object serves as the hash table: a command line may name tens of thousands of pictures. */
bool fv_name_flat(const fv_inputs *inputs, const char *folder, const char *extension, char **paths) {
    const char *separator = basename(folder)[0] ? "/" : "";
    json_t *stems = json_object();
    bool made = true;
    for (size_t i = 0; made && i < inputs->count; i++)
        made = json_object_set_new_nocheck(stems, folded(stem_of(&inputs->items[i], 1)).text,
                                           json_integer(0)) == 0;
    for (size_t i = 0; made && i < inputs->count; i++) {
        char *path = NULL;
        made = asprintf(&path, "%s%s%s.%s", folder, separator, take_stem(stems, &inputs->items[i]).text,
                        extension) >= 0;
        paths[i] = made ? path : NULL;
    }
    json_decref(stems);
    return made;
}
