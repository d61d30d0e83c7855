/* SPIR-V, which the build compiles from shaders/ into lists of numbers. */
#include "backend/vulkan/pipelines.h"

// clang-format off
static const uint32_t patches[] =
#include "patches.inc"
;
static const uint32_t gather[] =
#include "gather.inc"
;
static const uint32_t norm[] =
#include "norm.inc"
;
static const uint32_t pool[] =
#include "pool.inc"
;
static const uint32_t linear_plain[] =
#include "linear_plain.inc"
;
static const uint32_t attention_plain[] =
#include "attention_plain.inc"
;
#if FOVEA_MATRIX_SHADERS
static const uint32_t linear_matrix[] =
#include "linear_matrix.inc"
;
static const uint32_t attention_matrix[] =
#include "attention_matrix.inc"
;
static const uint32_t probe[] =
#include "probe.inc"
;
static const uint32_t linear_lanes[] =
#include "linear_lanes.inc"
;
static const uint32_t attention_lanes[] =
#include "attention_lanes.inc"
;
#endif
// clang-format on

#define CODE(words)                                                                                          \
    { VK_TYPE(SHADER_MODULE_CREATE_INFO), .codeSize = sizeof(words), .pCode = (words) }

static const VkShaderModuleCreateInfo shaders[FV_VK_SHADER_COUNT] = {
    CODE(patches),         CODE(gather),           CODE(norm),  CODE(pool),         CODE(linear_plain),
    CODE(attention_plain),
#if FOVEA_MATRIX_SHADERS
    CODE(linear_matrix),   CODE(attention_matrix), CODE(probe), CODE(linear_lanes), CODE(attention_lanes),
#endif
};

int fv_vk_built_tier(void) {
    return FOVEA_MATRIX_SHADERS ? 3 : 1;
}

VkShaderModuleCreateInfo fv_vk_shader_code(fv_vk_shader shader) {
    return shaders[shader];
}
