#include "choice.h"

#include "fuzz.h"

static void check_gpu(const fv_topology *topology, const fv_request *request, const fv_choice *choice,
                      fv_candidate gpu) {
    REQUIRE(gpu.entry >= 0 && gpu.entry < topology->count && gpu.mode != FV_MODE_CPU);
    const fv_entry *entry = &topology->entries[gpu.entry];
    REQUIRE(!entry->lacks[0] && request->has_backend[entry->api]);
    REQUIRE(request->backend == FOVEA_BACKEND_AUTO || request->backend == entry->api);
    const fv_need *need = &topology->need;
    REQUIRE(choice->verdicts[gpu.entry].free_mib >=
            (gpu.mode == FV_MODE_RESIDENT ? need->resident_mib : need->streamed_mib));
}

fovea_status fuzz_choose(const fv_topology *topology, const fv_request *request, fv_choice *choice) {
    fovea_error error = {0};
    const fovea_status status = fv_choose(topology, request, choice, &error);
    fuzz_check_error(status, &error);
    REQUIRE(status == FOVEA_OK || status == FOVEA_ERROR_DEVICE || status == FOVEA_ERROR_ARGUMENT);
    REQUIRE((choice->count > 0) == (status == FOVEA_OK) && (choice->count > 0) == (choice->reason[0] != 0));
    for (int i = 0; i < choice->count; i++) {
        const fv_candidate candidate = choice->candidates[i];
        if (candidate.entry == FV_CPU_ENTRY)
            REQUIRE(candidate.mode == FV_MODE_CPU && i == choice->count - 1);
        else
            check_gpu(topology, request, choice, candidate);
        for (int j = 0; j < i; j++)
            REQUIRE(choice->candidates[j].entry != candidate.entry);
    }
    for (int i = 0; i < topology->count; i++)
        REQUIRE(choice->verdicts[i].free_mib >= 0 && choice->verdicts[i].card <= i);
    return status;
}
