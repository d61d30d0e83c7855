#include "api/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/devices.h"
#include "backend/gpu/runner.h"
#include "base/arith.h"
#include "device/host.h"
#include "device/nvml.h"

typedef struct nvml_question {
    pid_t self;
    fv_nvml_cards answer;
} nvml_question;

typedef struct findings {
    fv_host host;
    fv_listing vulkan, cuda;
    nvml_question nvml;
} findings;

static void ask_vulkan(void *listing) {
    fv_find_gpu_backend(FOVEA_BACKEND_VULKAN)->list(listing);
}

static void ask_cuda(void *listing) {
    const fv_gpu_backend *backend = fv_find_gpu_backend(FOVEA_BACKEND_CUDA);
    (backend ? backend->list : fv_list_cuda)(listing);
}

static void ask_nvml(void *data) {
    nvml_question *question = data;
    fv_read_nvml(question->self, &question->answer);
}

static void start(fv_isolated *question, const char *library, void (*ask)(void *), void *data, size_t size) {
    *question = (fv_isolated){.library = library, .ask = ask, .data = data, .size = size};
    fv_isolated_start(question);
}

static void collect(fv_isolated *question, const fv_listing *listing, fovea_backend api,
                    fv_topology *topology) {
    char *trouble = topology->trouble[api];
    const int room = sizeof topology->trouble[api];
    const char *failure = fv_isolated_await(question);
    if (failure)
        snprintf(trouble, room, "the %s driver %s", api == FOVEA_BACKEND_CUDA ? "CUDA" : "Vulkan", failure);
    else
        snprintf(trouble, room, "%.*s", room - 1, listing->trouble.message);

    topology->has_broken_driver |= failure != NULL;
    for (int i = 0; i < listing->count && topology->count < FV_MAX_ENTRIES; i++)
        topology->entries[topology->count++] = listing->entries[i];
}

/* A yes from any source stands. */
static void learn(fv_answer *known, fv_answer told) {
    *known = FV_MAX(*known, told);
}

static void add_host_facts(const fv_host *host, fv_entry *entry) {
    for (const fv_host_card *card = host->cards; card < host->cards + host->count; card++)
        if (fv_same_pci(card->pci, entry->pci)) {
            learn(&entry->display, card->display);
            learn(&entry->engine, card->engine);
            entry->evicted_mib = card->evicted_mib;
        }
}

static void add_nvml_facts(const fv_nvml_cards *nvml, fv_entry *entry) {
    for (const fv_nvml_card *card = nvml->cards; card < nvml->cards + nvml->count; card++) {
        if (!fv_same_pci(card->pci, entry->pci) && !fv_same_uuid(card->uuid, entry->uuid))
            continue;
        learn(&entry->display, card->display);
        learn(&entry->engine, card->engine);
        if (entry->api == FOVEA_BACKEND_CUDA && card->free_mib != FV_UNKNOWN_MIB) {
            entry->heaps[0].budget_mib = card->free_mib;
            entry->heaps[0].usage_mib = 0;
        }
    }
}

static void ask_drivers(fovea_backend backend, fv_isolated *questions, findings *found,
                        fv_topology *topology) {
    /* CUDA is asked even for Vulkan's sake: an engine's card is often named CUDA0. */
    const bool vulkan = backend != FOVEA_BACKEND_CUDA && fv_find_gpu_backend(FOVEA_BACKEND_VULKAN);
    found->nvml.self = getpid();
    start(&questions[FV_ASK_NVML], FV_NVML_LIBRARY, ask_nvml, &found->nvml, sizeof found->nvml);
    start(&questions[FV_ASK_CUDA], FV_CUDA_LIBRARY, ask_cuda, &found->cuda, sizeof found->cuda);
    if (vulkan) {
        start(&questions[FV_ASK_VULKAN], FV_VULKAN_LIBRARY, ask_vulkan, &found->vulkan, sizeof found->vulkan);
        collect(&questions[FV_ASK_VULKAN], &found->vulkan, FOVEA_BACKEND_VULKAN, topology);
    }
    collect(&questions[FV_ASK_CUDA], &found->cuda, FOVEA_BACKEND_CUDA, topology);
    const char *failure = fv_isolated_await(&questions[FV_ASK_NVML]);
    if (failure && !topology->trouble[FOVEA_BACKEND_CUDA][0]) {
        snprintf(topology->trouble[FOVEA_BACKEND_CUDA], sizeof *topology->trouble,
                 "NVML %s, so CUDA's free memory is unknown", failure);
        topology->has_broken_driver = true;
    }
}

fovea_status fv_survey_and_stay(fovea_backend backend, fv_surveyors *surveyors, fv_topology *topology,
                                fovea_error *error) {
    *topology = (fv_topology){0};
    *surveyors = (fv_surveyors){0};
    const char *visible = getenv("GGML_VK_VISIBLE_DEVICES");
    topology->has_ggml_visible = visible != NULL;
    snprintf(topology->ggml_visible, sizeof topology->ggml_visible, "%s", visible ? visible : "");
    if (backend == FOVEA_BACKEND_CPU)
        return FOVEA_OK;
    findings *found = calloc(1, sizeof *found);
    if (!found)
        return FV_NO_MEMORY(error, "listing the devices");
    /* First, since a card that wakes takes its evicted memory back only slowly. */
    fv_read_host("", &found->host);
    ask_drivers(backend, surveyors->questions, found, topology);
    for (int i = 0; i < topology->count; i++) {
        add_host_facts(&found->host, &topology->entries[i]);
        add_nvml_facts(&found->nvml.answer, &topology->entries[i]);
    }
    free(found);
    return FOVEA_OK;
}

void fv_dismiss(fv_surveyors *surveyors) {
    for (int i = 0; i < FV_QUESTIONS; i++)
        fv_isolated_end(&surveyors->questions[i]);
}

fovea_status fv_survey(fovea_backend backend, fv_topology *topology, fovea_error *error) {
    fv_surveyors surveyors;
    const fovea_status status = fv_survey_and_stay(backend, &surveyors, topology, error);
    fv_dismiss(&surveyors);
    return status;
}
