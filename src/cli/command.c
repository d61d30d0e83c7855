#include "cli/command.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "api/devices.h"
#include "cli/progress.h"
#include "cli/report.h"

#define HELP_COLUMN 30

static const fv_option setting_options[FV_SETTING_OPTIONS + 1] = {
    {"max-tokens", 0, "N", "scale a larger picture down to N tokens"},
    {"min-tokens", 0, "N", "scale a smaller picture up to N tokens"},
    {"batch-tokens", 0, "N", "encode several pictures in one pass of up to N tokens"},
    {"fit", 0, "stretch|letterbox", "resize as transformers does, or as llama.cpp does"},
    {"pool", 0, "none|cls|mean", "all rows, the class token alone, or the mean of the grid"},
    {"normalize", 0, NULL, "scale each row to length 1"},
    {"precision", 0, "NAME", "auto (16-bit products), f32, or int8 (faster on CPUs with VNNI)"},
    {"threads", 0, "N", "CPU threads"},
    {"backend", 0, "NAME", "auto, cpu, vulkan or cuda"},
    {"device", 0, "LIST", "in order of preference: auto, cpu, gpu, 03:00.0, Vulkan1, CUDA0, a UUID, a name"},
    {"engine-device", 0, "LIST", "the cards that the text engine uses"},
    {"vulkan-tier", 0, "N", "use Vulkan shaders of at most this tier, 1 to 3"},
    {"cuda-tier", 0, "N", "use CUDA kernels of at most this tier, 1 to 3"},
    {"vram-budget", 0, "MIB", "the most device memory to allocate"},
};

static const fv_option common_options[3] = {
    {"verbose", 'v', NULL, "show the library's log"},
    {"help", 'h', NULL, "show this help"},
};

static int given_index(const fv_arguments *arguments, const char *name) {
    int index = 0;
    while (index < arguments->given_count && strcmp(arguments->given[index].name, name) != 0)
        index++;
    return index;
}

const char *fv_argument(const fv_arguments *arguments, const char *name) {
    const int index = given_index(arguments, name);
    return index < arguments->given_count ? arguments->given[index].value : NULL;
}

void fv_set_argument(fv_arguments *arguments, const char *name, const char *value) {
    const int index = given_index(arguments, name);
    if (index == arguments->given_count)
        arguments->given_count++;
    arguments->given[index].name = name;
    arguments->given[index].value = value;
}

/* `word` is "-x" or "--name" in its first `length` characters. */
static const fv_option *find_in(const fv_option *options, const char *word, size_t length) {
    for (const fv_option *option = options; option->name; option++) {
        const bool is_long = word[1] == '-' && strlen(option->name) == length - 2 &&
                             strncmp(option->name, word + 2, length - 2) == 0;
        if (is_long || (length == 2 && word[1] == option->letter))
            return option;
    }
    return NULL;
}

static const fv_option *find_option(const fv_command *command, const char *word, size_t length) {
    const fv_option *option = find_in(command->options, word, length);
    if (!option && command->takes_settings)
        option = find_in(setting_options, word, length);
    return option ? option : find_in(common_options, word, length);
}

/* Takes the option at words[*at], and its value with it. */
static fovea_status take_option(fv_arguments *arguments, int count, char **words, int *at,
                                fovea_error *error) {
    const char *word = words[*at];
    const size_t length = strcspn(word, "=");
    const char *value = word[length] ? word + length + 1 : NULL;
    const fv_option *option = find_option(arguments->command, word, length);
    if (!option)
        return FV_MISUSE(error, "unknown option %.*s", (int)length, word);
    if (!option->value && value)
        return FV_MISUSE(error, "--%s takes no value", option->name);
    if (option->value && !value && *at + 1 == count)
        return FV_MISUSE(error, "%s needs a value: %s", word, option->value);
    if (!value)
        value = option->value ? words[++*at] : "1";
    fv_set_argument(arguments, option->name, value);
    return FOVEA_OK;
}

/* Operands are gathered at the front of `words`. */
static fovea_status parse(fv_arguments *arguments, int count, char **words, fovea_error *error) {
    bool options_ended = false;
    for (int at = 0; at < count; at++) {
        if (options_ended || words[at][0] != '-' || !words[at][1])
            words[arguments->operand_count++] = words[at];
        else if (strcmp(words[at], "--") == 0)
            options_ended = true;
        else
            FV_TRY(take_option(arguments, count, words, &at, error));
    }
    return FOVEA_OK;
}

static void print_options(const fv_option *options) {
    for (const fv_option *option = options; option->name; option++) {
        int used = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        used += printf("--%s %s", option->name, option->value ? option->value : "");
        printf("%*s %s\n", used < HELP_COLUMN ? HELP_COLUMN - used : 0, "", option->help);
    }
}

static void print_help(const fv_command *command) {
    printf("usage: %s\n\n%s\n\nOptions:\n", command->usage, command->details);
    print_options(command->options);
    print_options(common_options);
    if (command->takes_settings) {
        printf("\nSettings, each also a variable such as FOVEA_MAX_TOKENS:\n");
        print_options(setting_options);
    }
}

int fv_run_command(const fv_command *command, int count, char **words, bool as_strata_vision) {
    fv_arguments arguments = {.command = command, .operands = words, .as_strata_vision = as_strata_vision};
    fovea_error error;
    if (parse(&arguments, count, words, &error) != FOVEA_OK) {
        fv_print_line(stderr, "fovea: %s; --help lists the options", error.message);
        return FV_EXIT_ARGUMENTS;
    }
    if (!fv_argument(&arguments, "help"))
        return command->run(&arguments);
    print_help(command);
    return FV_EXIT_DONE;
}

static void log_all(void *user, fovea_log_level level, const char *line) {
    (void)user;
    fv_print_line(stderr, "fovea: %s%s", level == FOVEA_LOG_WARNING ? "warning: " : "", line);
}

static void log_warnings(void *user, fovea_log_level level, const char *line) {
    if (level == FOVEA_LOG_WARNING)
        log_all(user, level, line);
}

fovea_status fv_apply_settings(const fv_arguments *arguments, fovea_settings *settings, fovea_error *error) {
    settings->log = fv_argument(arguments, "verbose") ? log_all : log_warnings;
    settings->progress = fv_show_progress;
    if (!arguments->command->takes_settings)
        return FOVEA_OK;
    FV_TRY(fovea_settings_from_environment(settings, error));
    for (const fv_option *option = setting_options; option->name; option++) {
        const char *value = fv_argument(arguments, option->name);
        if (value)
            FV_TRY(fovea_settings_set(settings, option->name, value, error));
    }
    /* An engine passes its own variable on, and an address means the same card regardless. */
    const fv_request request = fv_request_of(settings);
    if (fv_request_is_absolute(&request))
        unsetenv("CUDA_VISIBLE_DEVICES");
    return FOVEA_OK;
}

fovea_status fv_export(const char *variable, const char *value, fovea_error *error) {
    return setenv(variable, value, 1) == 0 ? FOVEA_OK : FV_NO_MEMORY(error, "the environment");
}

fovea_status fv_export_settings(const fv_arguments *arguments, fovea_settings *settings, fovea_error *error) {
    fovea_default_settings(settings);
    for (const fv_option *option = setting_options; option->name; option++) {
        const char *value = fv_argument(arguments, option->name);
        if (!value)
            continue;
        FV_TRY(fovea_settings_set(settings, option->name, value, error));
        char variable[32];
        snprintf(variable, sizeof variable, "FOVEA_%s", option->name);
        for (char *letter = variable; *letter; letter++)
            *letter = (char)(*letter == '-' ? '_' : toupper(*letter));
        FV_TRY(fv_export(variable, value, error));
    }
    return fovea_settings_from_environment(settings, error);
}

bool fv_take_count(const char **text, int most, int *count) {
    if (**text < '0' || **text > '9')
        return false;
    char *end = NULL;
    const long value = strtol(*text, &end, 10);
    if (value < 1 || value > most)
        return false;
    *text = end;
    *count = (int)value;
    return true;
}
