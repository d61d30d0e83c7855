#include "base/kernel_files.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define MAX_TEXT_BYTES 65536
#define MAX_DIGITS 18

fv_path fv_path_of(const char *format, ...) {
    fv_path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

char *fv_kernel_text(fv_path path) {
    char *text;
    size_t size;
    fv_read_file(path.text, MAX_TEXT_BYTES, &text, &size, NULL);
    return text;
}

static fv_line line_of(const char *text) {
    fv_line line;
    const size_t length = strcspn(text, "\n");
    snprintf(line.text, sizeof line.text, "%.*s", (int)length, text);
    return line;
}

fv_line fv_kernel_line(fv_path path) {
    char *text = fv_kernel_text(path);
    const fv_line line = line_of(text ? text : "");
    free(text);
    return line;
}

fv_line fv_kernel_link(fv_path path) {
    char target[PATH_MAX];
    const ssize_t length = readlink(path.text, target, sizeof target - 1);
    target[length > 0 ? length : 0] = '\0';
    return line_of(basename(target));
}

int64_t fv_kernel_number(fv_path path) {
    return fv_whole_number(fv_kernel_line(path).text);
}

const char *fv_next_file(DIR *folder, const char *pattern) {
    if (!folder)
        return NULL;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
            return entry->d_name;
    closedir(folder);
    return NULL;
}

int64_t fv_take_number(const char **text) {
    const size_t digits = strspn(*text, "0123456789");
    const int64_t value = digits && digits <= MAX_DIGITS ? strtoll(*text, NULL, 10) : -1;
    *text += digits;
    return value;
}

int64_t fv_whole_number(const char *text) {
    const int64_t value = fv_take_number(&text);
    return *text ? -1 : value;
}
