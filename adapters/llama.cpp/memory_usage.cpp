// The one function of libmtmd that llama-server calls through C++.
#include "footprint.h"

mtmd_memory_usage mtmd_get_memory_usage(const char *mmproj_fname, mtmd_context_params ctx_params) {
    const fv_footprint footprint = fv_footprint_of(mmproj_fname, &ctx_params);
    mtmd_memory_usage usage{{}, footprint.max_tokens, footprint.non_causal};
    if (footprint.device)
        usage.backend_mem_usage[footprint.device] = footprint.bytes;
    return usage;
}
