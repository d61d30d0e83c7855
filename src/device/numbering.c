#include "device/numbering.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char *fv_api_title(fovea_backend api) {
    return api == FOVEA_BACKEND_VULKAN ? "Vulkan" : api == FOVEA_BACKEND_CUDA ? "CUDA" : "an unknown API";
}

static fv_numbering as_listed(const fv_topology *topology, fovea_backend api) {
    fv_numbering listed = {0};
    for (int i = 0; i < topology->count; i++)
        if (topology->entries[i].api == api)
            listed.entries[listed.count++] = i;
    return listed;
}

/* Raw indexes, unfiltered and unmerged. ggml stops reading at other text, and gives up at a wrong index. */
static fv_numbering as_made_visible(const fv_numbering *listed, const char *indexes) {
    fv_numbering visible = {0};
    while (visible.count < FV_MAX_ENTRIES) {
        indexes += strspn(indexes, ", \t");
        if (!isdigit((unsigned char)*indexes))
            break;
        char *end;
        const long index = strtol(indexes, &end, 10);
        if (index >= listed->count)
            return (fv_numbering){0};
        visible.entries[visible.count++] = listed->entries[index];
        indexes = end;
    }
    return visible;
}

/* ggml compares UUIDs alone. Where a file leaves one out, the merged cards stand in. */
static bool is_duplicate(const fv_topology *topology, const fv_cards *cards, int old, int fresh) {
    const fv_entry *a = &topology->entries[old], *b = &topology->entries[fresh];
    if (!a->uuid.known || !b->uuid.known)
        return cards->of[old] == cards->of[fresh];
    return fv_same_uuid(a->uuid, b->uuid) && !fv_both_moltenvk(a, b);
}

/* A better driver does not take the old one's number: it goes to the end, and those between move up. */
static void admit(const fv_topology *topology, const fv_cards *cards, int entry, fv_numbering *named) {
    int at = 0;
    while (at < named->count && !is_duplicate(topology, cards, named->entries[at], entry))
        at++;
    if (at < named->count) {
        if (fv_driver_rank(&topology->entries[entry]) >=
            fv_driver_rank(&topology->entries[named->entries[at]]))
            return;
        named->count--;
        memmove(&named->entries[at], &named->entries[at + 1], (size_t)(named->count - at) * sizeof(int));
    }
    named->entries[named->count++] = entry;
}

fv_numbering fv_number_devices(const fv_topology *topology, const fv_cards *cards, fovea_backend api) {
    const fv_numbering listed = as_listed(topology, api);
    if (api != FOVEA_BACKEND_VULKAN)
        return listed;
    if (topology->has_ggml_visible)
        return as_made_visible(&listed, topology->ggml_visible);
    fv_numbering named = {0};
    for (int i = 0; i < listed.count; i++) {
        const fv_entry *entry = &topology->entries[listed.entries[i]];
        if (entry->type <= FV_INTEGRATED && !entry->lacks_16bit_storage)
            admit(topology, cards, listed.entries[i], &named);
    }
    for (int i = 0; i < listed.count && !named.count; i++)
        if (topology->entries[listed.entries[i]].type != FV_SOFTWARE)
            named.entries[named.count++] = listed.entries[i];
    return named;
}
