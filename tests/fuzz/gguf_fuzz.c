/* How the model is used, then a GGUF file. */
#include "model.h"
#include "scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_bytes input = {data, size};
    const fuzz_use use = fuzz_take_use(&input);
    fuzz_write("mmproj.gguf", input);
    fuzz_check_tensors(fuzz_path("mmproj.gguf"), NULL);
    fuzz_check_model(fuzz_folder(), &use);
    return 0;
}
