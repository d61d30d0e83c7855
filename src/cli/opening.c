#include "cli/opening.h"

#include "cli/report.h"

static fovea_status named(fovea_status status, const char *name, fovea_error *error) {
    if ((status == FOVEA_ERROR_FILE || status == FOVEA_ERROR_MODEL) &&
        fv_cause(error, name) == error->message)
        fv_add_context(error, "%s", name);
    return status;
}

fovea_status fv_open_model(const char *name, const fovea_settings *settings, fovea_model **model,
                           fovea_error *error) {
    return named(fovea_model_open(name, settings, model, error), name, error);
}

fovea_status fv_open_encoder(const char *name, const fovea_settings *settings, fovea_encoder **encoder,
                             fovea_error *error) {
    return named(fovea_encoder_open(name, settings, encoder, error), name, error);
}
