#include "device/names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "device/numbering.h"

static const char uuid_mark[] = "GPU-";

static bool consists_of(const char *text, const char *characters) {
    return *text && !text[strspn(text, characters)];
}

static bool take_number(fv_name *name, fovea_backend api) {
    const size_t length = strlen(fv_api_title(api));
    if (strncasecmp(name->text, fv_api_title(api), length) != 0 ||
        !consists_of(name->text + length, "0123456789"))
        return false;
    name->api = api;
    name->number = strtol(name->text + length, NULL, 10);
    return true;
}

static bool is_uuid_prefix(const char *text) {
    const char *digits = text + strlen(uuid_mark);
    return strncasecmp(text, uuid_mark, strlen(uuid_mark)) == 0 && isxdigit((unsigned char)*digits) &&
           consists_of(digits, "0123456789abcdefABCDEF-");
}

static fv_name_kind classify(fv_name *name) {
    static const char *const words[] = {
        [FV_NAME_EMPTY] = "", [FV_NAME_AUTO] = "auto", [FV_NAME_GPU] = "gpu", [FV_NAME_CPU] = "cpu"};
    for (size_t kind = 0; kind < FV_COUNT(words); kind++)
        if (strcasecmp(name->text, words[kind]) == 0)
            return (fv_name_kind)kind;
    if (fv_parse_pci(name->text).known)
        return FV_NAME_ADDRESS;
    if (fv_parse_uuid(name->text).known)
        return FV_NAME_UUID;
    if (take_number(name, FOVEA_BACKEND_VULKAN) || take_number(name, FOVEA_BACKEND_CUDA))
        return FV_NAME_NUMBER;
    return is_uuid_prefix(name->text) ? FV_NAME_UUID_PREFIX : FV_NAME_PART;
}

bool fv_next_name(const char **list, fv_name *name) {
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, " \t");
    size_t length = strcspn(start, ",");
    *list = start[length] ? start + length + 1 : NULL;
    while (length && isspace((unsigned char)start[length - 1]))
        length--;
    *name = (fv_name){0};
    memcpy(name->text, start, FV_MIN(length, sizeof name->text - 1));
    name->kind = length < sizeof name->text ? classify(name) : FV_NAME_PART;
    return true;
}

bool fv_names_no_card(const fv_name *name) {
    return name->kind == FV_NAME_CPU || strcasecmp(name->text, "none") == 0;
}

static bool uuid_starts_with(fv_uuid uuid, const char *prefix) {
    const fv_identity_text whole = fv_format_uuid(uuid);
    const char *digit = whole.text;
    for (; *prefix; prefix++)
        if (*prefix != '-' && tolower((unsigned char)*prefix) != *digit++)
            return false;
    return true;
}

static bool describes(const fv_name *name, const fv_entry *entry) {
    switch (name->kind) {
    case FV_NAME_ADDRESS: return fv_same_pci(fv_parse_pci(name->text), entry->pci);
    case FV_NAME_UUID: return fv_same_uuid(fv_parse_uuid(name->text), entry->uuid);
    case FV_NAME_UUID_PREFIX: return uuid_starts_with(entry->uuid, name->text + strlen(uuid_mark));
    case FV_NAME_PART: return strcasestr(entry->description, name->text) != NULL;
    default: return false;
    }
}

fv_match fv_match_name(const fv_topology *topology, const fv_cards *cards, const fv_name *name) {
    if (name->kind == FV_NAME_NUMBER) {
        const fv_numbering numbering = fv_number_devices(topology, cards, name->api);
        return name->number < numbering.count ? (fv_match){1, numbering.entries[name->number]}
                                              : (fv_match){0};
    }
    fv_match match = {0};
    bool counted[FV_MAX_ENTRIES] = {false};
    for (int i = 0; i < topology->count; i++)
        if (!counted[cards->of[i]] && describes(name, &topology->entries[i])) {
            counted[cards->of[i]] = true;
            match = (fv_match){match.cards + 1, i};
        }
    return match;
}
