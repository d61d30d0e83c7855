#include "family/builder.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/finite.h"

void fv_reject(fv_builder *builder, const char *format, ...) {
    if (fv_failed(builder))
        return;
    char message[sizeof builder->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    builder->status = FV_FAIL(builder->error, FOVEA_ERROR_MODEL, "%s", message);
}

void fv_out_of_memory(fv_builder *builder) {
    if (!fv_failed(builder))
        builder->status = FV_NO_MEMORY(builder->error, "the model's plan");
}

void fv_find_prefix(fv_builder *builder, const char *ending) {
    const char *found = NULL;
    for (size_t i = 0; i < fv_checkpoint_tensor_count(builder->checkpoint); i++) {
        const char *name = fv_checkpoint_tensor(builder->checkpoint, i)->name;
        if (strlen(name) < strlen(ending))
            continue;
        const size_t length = strlen(name) - strlen(ending);
        if (strcmp(name + length, ending) != 0 || (length && name[length - 1] != '.'))
            continue;
        if (found)
            fv_reject(builder, "it holds more than one tower: %s and %s", found, name);
        found = name;
        snprintf(builder->prefix, sizeof builder->prefix, "%.*s", (int)length, name);
    }
    if (!found)
        fv_reject(builder, "it holds no vision tower: no tensor's name ends in %s", ending);
}

typedef struct full_name {
    char text[2 * FV_MAX_NAME];
} full_name;

static full_name name_of(const fv_builder *builder, const char *stem, const char *suffix) {
    full_name name;
    const char *mark = strchr(stem, '#');
    if (mark)
        snprintf(name.text, sizeof name.text, "%s%.*s%d%s%s", builder->prefix, (int)(mark - stem), stem,
                 builder->block, mark + 1, suffix);
    else
        snprintf(name.text, sizeof name.text, "%s%s%s", builder->prefix, stem, suffix);
    return name;
}

const fv_tensor *fv_peek_tensor(const fv_builder *builder, const char *stem, const char *suffix) {
    const full_name name = name_of(builder, stem, suffix);
    return fv_checkpoint_find(builder->checkpoint, name.text);
}

bool fv_has_tensor(const fv_builder *builder, const char *stem, const char *suffix) {
    return fv_peek_tensor(builder, stem, suffix) != NULL;
}

static bool has_shape(const fv_tensor *tensor, int rows, int columns) {
    int64_t leading = 1;
    for (int i = 0; i < tensor->rank && leading == 1 && rows != 1; i++)
        leading = tensor->shape[i];
    return leading >= 1 && leading <= FV_MAX_WIDTH && (rows == 0 || leading == rows) &&
           tensor->count == (uint64_t)leading * (uint64_t)columns;
}

static void reject_shape(fv_builder *builder, const fv_tensor *tensor, int rows, int columns) {
    char shape[FV_MAX_RANK * 24] = "", wanted[16] = "any";
    for (int i = 0; i < tensor->rank; i++)
        snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%lld", i ? ", " : "",
                 (long long)tensor->shape[i]);
    if (rows)
        snprintf(wanted, sizeof wanted, "%d", rows);
    fv_reject(builder, "tensor %s has shape [%s], where the model needs %s x %d values", tensor->name, shape,
              wanted, columns);
}

const fv_tensor *fv_take_tensor(fv_builder *builder, const char *stem, const char *suffix, int rows,
                                int columns) {
    const full_name name = name_of(builder, stem, suffix);
    const fv_tensor *tensor = fv_checkpoint_find(builder->checkpoint, name.text);
    if (!tensor)
        fv_reject(builder, "tensor %s is missing", name.text);
    else if (tensor->type == FV_OTHER_DTYPE)
        fv_reject(builder, "tensor %s has type %s; supported: F32, F16, BF16, Q8_0", name.text,
                  tensor->type_name);
    else if (!has_shape(tensor, rows, columns))
        reject_shape(builder, tensor, rows, columns);
    if (!tensor || fv_failed(builder))
        return NULL;
    builder->used[tensor->type].parameters += tensor->count;
    builder->used[tensor->type].bytes += tensor->bytes;
    builder->used[tensor->type].name = tensor->type_name;
    return tensor;
}

float *fv_new_values(fv_builder *builder, size_t count) {
    float *values = fv_failed(builder) ? NULL : fv_plan_add_constant(builder->plan, count);
    if (!values)
        fv_out_of_memory(builder);
    return values;
}

void fv_read_values(fv_builder *builder, const fv_tensor *tensor, float *values) {
    if (fv_failed(builder))
        return;
    builder->status = fv_tensor_read(tensor, 0, tensor->count, values, builder->error);
    if (!fv_failed(builder) && !fv_all_finite(values, tensor->count))
        fv_reject(builder, "tensor %s holds values that are not finite", tensor->name);
}

float *fv_take_values(fv_builder *builder, const char *stem, const char *suffix, int rows, int columns) {
    const fv_tensor *tensor = fv_take_tensor(builder, stem, suffix, rows, columns);
    if (!tensor)
        return NULL;
    float *values = fv_new_values(builder, tensor->count);
    fv_read_values(builder, tensor, values);
    return fv_failed(builder) ? NULL : values;
}

void fv_describe_weights(const fv_builder *builder, char *types, size_t types_size, fovea_model_info *info) {
    bool listed[FV_OTHER_DTYPE] = {false};
    types[0] = '\0';
    info->weight_types = types;
    for (;;) {
        int most = -1;
        for (int type = 0; type < FV_OTHER_DTYPE; type++)
            if (!listed[type] &&
                builder->used[type].parameters > (most < 0 ? 0 : builder->used[most].parameters))
                most = type;
        if (most < 0)
            return;
        listed[most] = true;
        info->parameters += builder->used[most].parameters;
        info->weight_bytes += builder->used[most].bytes;
        snprintf(types + strlen(types), types_size - strlen(types), "%s%s", *types ? " " : "",
                 builder->used[most].name);
    }
}
