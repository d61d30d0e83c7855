/* How the model is used, config.json, the index of shards if there is one, and two weight files. */
#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "scratch.h"

#define OUTSIDE "outside.safetensors"

/* A part that is a header gets its length in front, so that it can grow, and the next part as its data. */
static void write_weights(const char *name, fuzz_bytes *input) {
    const fuzz_bytes part = fuzz_take_part(input);
    if (part.size == 0 || part.data[0] != '{') {
        fuzz_write(name, part);
        return;
    }
    const fuzz_bytes values = fuzz_take_part(input);
    const uint64_t length = part.size;
    uint8_t *file = fuzz_allocate(sizeof length + length + values.size);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, part.data, length);
    memcpy(file + sizeof length + length, values.data, values.size);
    fuzz_write(name, (fuzz_bytes){file, sizeof length + length + values.size});
    free(file);
}

/* A good shard beside the folder, for an index that could reach it. */
static char *write_outside(void) {
    static const char parts[] =
        "{\"x\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}" FUZZ_SEPARATOR "x";
    write_weights(OUTSIDE, &(fuzz_bytes){(const uint8_t *)parts, strlen(parts)});
    return strdup(fuzz_path(OUTSIDE));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char *outside;
    if (!outside)
        outside = write_outside();
    fuzz_bytes input = {data, size};
    const fuzz_use use = fuzz_take_use(&input);
    fuzz_write("model/config.json", fuzz_take_part(&input));
    fuzz_write("model/model.safetensors.index.json", fuzz_take_part(&input));
    write_weights("model/1-of-02.safetensors", &input);
    write_weights("model/2-of-02.safetensors", &input);
    fuzz_check_tensors(fuzz_path("model/1-of-02.safetensors"), outside);
    fuzz_check_model(fuzz_path("model"), &use);
    return 0;
}
