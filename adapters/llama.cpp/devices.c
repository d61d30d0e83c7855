#include "devices.h"

#include <stdio.h>
#include <string.h>

static struct ggml_backend_dev_props properties_of(ggml_backend_dev_t device) {
    struct ggml_backend_dev_props properties = {0};
    fv.ggml_backend_dev_get_props(device, &properties);
    return properties;
}

void fv_list_card(fv_card_list *list, ggml_backend_dev_t device) {
    const char *address = properties_of(device).device_id;
    const size_t used = strlen(list->text);
    if (address && !strstr(list->text, address) && used + 1 + strlen(address) < sizeof list->text)
        snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? "," : "", address);
}

static fv_card_list all_cards(void) {
    fv_card_list list = {""};
    for (size_t i = 0; i < fv.ggml_backend_dev_count(); i++)
        fv_list_card(&list, fv.ggml_backend_dev_get(i));
    return list;
}

fv_card_list fv_engine_cards(const struct llama_model *model) {
    if (!fv.llama_model_n_devices || !fv.llama_model_get_device)
        return all_cards();
    fv_card_list list = {""};
    for (int i = 0; i < fv.llama_model_n_devices(model); i++) {
        ggml_backend_dev_t device = fv.llama_model_get_device(model, i);
        /* A model split by tensors has one device that stands for several, and does not say which. */
        if (properties_of(device).type == GGML_BACKEND_DEVICE_TYPE_META)
            return all_cards();
        fv_list_card(&list, device);
    }
    return list;
}
