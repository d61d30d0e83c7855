/* The builder's readers of settings. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "family/builder.h"

/* Not far above this, the squares that the first norm adds up overflow. */
#define LARGEST_PIXEL 1e18

static const json_t *value_of(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int fv_read_count(fv_builder *builder, const json_t *object, const char *key, int fallback, int limit) {
    const json_t *value = value_of(object, key);
    if (!value && fallback != FV_REQUIRED)
        return fallback;
    const double number = json_number_value(value);
    if (number >= 1 && number <= limit && number == (int)number)
        return (int)number;
    if (value)
        fv_reject(builder, "the setting %s must be a whole number from 1 to %d", key, limit);
    else
        fv_reject(builder, "the setting %s is missing", key);
    return 1;
}

double fv_read_number(fv_builder *builder, const json_t *object, const char *key, double fallback) {
    const json_t *value = value_of(object, key);
    const double number = json_number_value(value);
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    if (value)
        fv_reject(builder, "the setting %s must be a positive number%s", key,
                  number > 0 ? " in the range of float32" : "");
    return fallback;
}

bool fv_read_flag(fv_builder *builder, const json_t *object, const char *key, bool fallback) {
    const json_t *value = value_of(object, key);
    if (value && !json_is_boolean(value))
        fv_reject(builder, "the setting %s must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

bool fv_setting_is(const json_t *object, const char *key, const char *text, bool fallback) {
    const json_t *value = value_of(object, key);
    return value ? json_is_string(value) && strcmp(json_string_value(value), text) == 0 : fallback;
}

static fv_activation read_gguf_activation(fv_builder *builder) {
    const bool gelu = fv_read_flag(builder, builder->config, "clip.use_gelu", false);
    const bool silu = fv_read_flag(builder, builder->config, "clip.use_silu", false);
    if (gelu && silu)
        fv_reject(builder, "clip.use_gelu and clip.use_silu are both set");
    return gelu ? FV_ACTIVATION_GELU_TANH : silu ? FV_ACTIVATION_SILU : FV_ACTIVATION_GELU_QUICK;
}

fv_activation fv_read_named_activation(fv_builder *builder, const json_t *object, const char *key,
                                       fv_activation fallback) {
    static const struct {
        const char *name;
        fv_activation activation;
    } known[] = {
        {"gelu", FV_ACTIVATION_GELU_ERF},
        {"gelu_pytorch_tanh", FV_ACTIVATION_GELU_TANH},
        {"gelu_new", FV_ACTIVATION_GELU_TANH},
        {"gelu_fast", FV_ACTIVATION_GELU_TANH},
        {"quick_gelu", FV_ACTIVATION_GELU_QUICK},
        {"silu", FV_ACTIVATION_SILU},
        {"swish", FV_ACTIVATION_SILU},
    };
    const json_t *value = value_of(object, key);
    const char *name = json_is_string(value) ? json_string_value(value) : "";
    for (size_t i = 0; i < FV_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].activation;
    if (value)
        fv_reject(builder, "the activation \"%.100s\" is not supported", name);
    return fallback;
}

fv_activation fv_read_activation(fv_builder *builder, fv_activation fallback) {
    return builder->gguf ? read_gguf_activation(builder)
                         : fv_read_named_activation(builder, builder->config, "hidden_act", fallback);
}

/* One number stands for all three channels. */
static double read_channel(fv_builder *builder, const json_t *object, const char *key, size_t channel,
                           double fallback) {
    const json_t *value = value_of(object, key);
    if (!value)
        return fallback;
    if (json_array_size(value) == 3)
        value = json_array_get(value, channel);
    if (!json_is_number(value))
        fv_reject(builder, "the setting %s must be three numbers", key);
    return json_number_value(value);
}

fv_normalisation fv_read_normalisation(fv_builder *builder, const float mean[3], const float deviation[3]) {
    const json_t *object = builder->gguf ? builder->config : builder->preprocessor;
    const char *mean_key = builder->gguf ? "clip.vision.image_mean" : "image_mean";
    const char *deviation_key = builder->gguf ? "clip.vision.image_std" : "image_std";
    const bool normalise = fv_read_flag(builder, object, "do_normalize", true);
    const double rescale = fv_read_flag(builder, object, "do_rescale", true)
                               ? fv_read_number(builder, object, "rescale_factor", 1.0 / 255)
                               : 1;
    fv_normalisation result = {{0}, {0}};
    for (size_t c = 0; c < 3; c++) {
        const double centre = normalise ? read_channel(builder, object, mean_key, c, mean[c]) : 0;
        const double spread = normalise ? read_channel(builder, object, deviation_key, c, deviation[c]) : 1;
        if (spread <= 0) {
            fv_reject(builder, "the setting %s must be positive", deviation_key);
            break;
        }
        result.scale[c] = rescale / spread;
        result.offset[c] = -centre / spread;
        if (UINT8_MAX * result.scale[c] + fabs(result.offset[c]) > LARGEST_PIXEL)
            fv_reject(builder, "the settings rescale_factor, %s and %s take pixels beyond %g", mean_key,
                      deviation_key, LARGEST_PIXEL);
    }
    return result;
}

int fv_find_number(const json_t *array, int number) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_number(json_array_get(array, i)) && json_number_value(json_array_get(array, i)) == number)
            return (int)i;
    return -1;
}
