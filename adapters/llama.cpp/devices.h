/* ggml's devices under names that libfovea knows. */
#ifndef FV_MTMD_DEVICES_H
#define FV_MTMD_DEVICES_H

#include "imports.h"

typedef struct fv_card_list {
    char text[512]; /* PCI addresses, separated by commas */
} fv_card_list;

/* Adds `device` if it is a card with an address. */
void fv_list_card(fv_card_list *list, ggml_backend_dev_t device);

/* The cards of the text model. libfovea cannot see them: its probes leave out their own process. */
fv_card_list fv_engine_cards(const struct llama_model *model);

#endif
