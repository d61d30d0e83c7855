#include "cli/encode/recipe.h"

#include "base/arith.h"
#include "base/error.h"
#include "cli/encode/model_hash.h"
#include "cli/encode/table.h"
#include "cli/opening.h"

fovea_status fv_recipe_of(const char *model_name, const fovea_settings *settings, fv_format format,
                          uint64_t *recipe, fovea_error *error) {
    fovea_model *model;
    FV_TRY(fv_open_model(model_name, settings, &model, error));
    *recipe = fv_hash_text(fv_model_hash(model), fovea_version());
    fovea_model_close(model);
    const int choices[] = {
        (int)format,          (int)settings->fit,   (int)settings->precision, (int)settings->pool,
        settings->max_tokens, settings->min_tokens, settings->normalize != 0};
    for (size_t i = 0; i < FV_COUNT(choices); i++)
        *recipe = fv_hash_number(*recipe, (uint64_t)choices[i]);
    return FOVEA_OK;
}
