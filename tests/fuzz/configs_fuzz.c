/* How the model is used, a byte that picks sound weights from the folder $FOVEA_FUZZ_WEIGHTS, then
 * config.json, preprocessor_config.json and processor_config.json. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "scratch.h"

static const char *weights_file(size_t number) {
    static glob_t found;
    if (found.gl_pathc == 0) {
        const char *given = getenv("FOVEA_FUZZ_WEIGHTS");
        char folder[PATH_MAX], pattern[PATH_MAX + 16];
        REQUIRE(given && realpath(given, folder));
        snprintf(pattern, sizeof pattern, "%s/*.safetensors", folder);
        REQUIRE(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc > 0);
    }
    return found.gl_pathv[number % found.gl_pathc];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_bytes input = {data, size};
    fuzz_use use = fuzz_take_use(&input);
    use.has_sound_weights = true;
    fuzz_link("model.safetensors", weights_file(fuzz_take_byte(&input)));
    fuzz_write("config.json", fuzz_take_part(&input));
    fuzz_write("preprocessor_config.json", fuzz_take_part(&input));
    fuzz_write("processor_config.json", fuzz_take_part(&input));
    fuzz_check_model(fuzz_folder(), &use);
    return 0;
}
