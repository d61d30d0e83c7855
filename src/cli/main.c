#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/report.h"

static const fv_command *const commands[] = {
    &fv_encode_command, &fv_run_program_command, &fv_worker_command, &fv_devices_command,
    &fv_setup_command,  &fv_info_command,        &fv_pull_command,   &fv_bench_command,
};

static void print_overview(FILE *stream) {
    fprintf(stream, "usage: fovea COMMAND [OPTION...]\n\n"
                    "Turns pictures into the embedding rows that a vision-language model reads.\n\n"
                    "Commands:\n");
    for (size_t i = 0; i < FV_COUNT(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(stream,
            "\nMODEL is an mmproj GGUF file, a Hugging Face checkpoint folder or hf:OWNER/NAME[/FILE].\n"
            "\"fovea COMMAND --help\" lists the options; \"fovea --version\" describes this build.\n"
            "Exit status: 0 done, 1 failed, 2 bad arguments, 3 no such device or no room on it.\n");
}

static int dispatch(int count, char **words) {
    if (count <= 0) {
        print_overview(stderr);
        return FV_EXIT_ARGUMENTS;
    }
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcmp(words[0], "help") == 0) {
        print_overview(stdout);
        return FV_EXIT_DONE;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("fovea %s\nbackends: %s\npicture formats: %s\n", fovea_version(), fovea_backends(),
               fovea_picture_formats());
        return FV_EXIT_DONE;
    }
    for (size_t i = 0; i < FV_COUNT(commands); i++)
        if (strcmp(words[0], commands[i]->name) == 0)
            return fv_run_command(commands[i], count - 1, words + 1, false);
    fv_print_line(stderr, "fovea: \"%s\" is not a command; fovea --help lists them", words[0]);
    return FV_EXIT_ARGUMENTS;
}

/* A closed stdout would hand its number to the next file opened, and text would land in that file. The
 * stand-in is opened the wrong way round, so that using it still fails. */
static bool occupy_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return false;
    return true;
}

static bool named_strata_vision(const char *program) {
    static const char name[] = "strata-vision";
    return strncmp(basename(program), name, sizeof name - 1) == 0;
}

int main(int count, char **words) {
    if (count < 1 || !occupy_closed_streams())
        return FV_EXIT_FAILED;
    fv_output_handle_signals();
    if (named_strata_vision(words[0]))
        return fv_finish_stdout(fv_run_command(&fv_worker_command, count - 1, words + 1, true));
    return fv_finish_stdout(dispatch(count - 1, words + 1));
}
