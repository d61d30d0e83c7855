/* From shaders to pipelines, through a cache on disk. */
#include "backend/vulkan/pipelines.h"

#include <stdlib.h>
#include <string.h>

#include "backend/gpu/cache.h"
#include "base/arith.h"

/* ---- SPIR-V, which the build compiles from shaders/ into lists of numbers ---- */

// clang-format off
static const uint32_t cut_patches[] =
#include "patches.inc"
;
static const uint32_t gather_rows[] =
#include "gather.inc"
;
static const uint32_t norm_rows[] =
#include "norm.inc"
;
static const uint32_t pool_rows[] =
#include "pool.inc"
;
static const uint32_t make_heads[] =
#include "heads.inc"
;
static const uint32_t map_rows[] =
#include "map.inc"
;
static const uint32_t probe_rows[] =
#include "probe.inc"
;
static const uint32_t linear_plain[] =
#include "linear_plain.inc"
;
static const uint32_t attention_plain[] =
#include "attention_plain.inc"
;
static const uint32_t linear_packed[] =
#include "linear_packed.inc"
;
static const uint32_t attention_packed[] =
#include "attention_packed.inc"
;
static const uint32_t attention_tiled[] =
#include "attention_tiled.inc"
;
static const uint32_t quantise[] =
#include "quantise.inc"
;
static const uint32_t linear_mixed[] =
#include "linear_mixed.inc"
;
static const uint32_t attention_mixed[] =
#include "attention_mixed.inc"
;
static const uint32_t linear_bytes[] =
#include "linear_bytes.inc"
;
static const uint32_t attention_bytes[] =
#include "attention_bytes.inc"
;
#if FOVEA_MATRIX_SHADERS
static const uint32_t linear_matrix[] =
#include "linear_matrix.inc"
;
static const uint32_t attention_matrix[] =
#include "attention_matrix.inc"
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
    [FV_VK_PATCHES] = CODE(cut_patches),
    [FV_VK_GATHER] = CODE(gather_rows),
    [FV_VK_NORM] = CODE(norm_rows),
    [FV_VK_POOL] = CODE(pool_rows),
    [FV_VK_HEADS] = CODE(make_heads),
    [FV_VK_MAP] = CODE(map_rows),
    [FV_VK_PROBE] = CODE(probe_rows),
    [FV_VK_LINEAR_PLAIN] = CODE(linear_plain),
    [FV_VK_ATTENTION_PLAIN] = CODE(attention_plain),
    [FV_VK_LINEAR_PACKED] = CODE(linear_packed),
    [FV_VK_ATTENTION_PACKED] = CODE(attention_packed),
    [FV_VK_ATTENTION_TILED] = CODE(attention_tiled),
    [FV_VK_QUANTISE] = CODE(quantise),
    [FV_VK_LINEAR_MIXED] = CODE(linear_mixed),
    [FV_VK_ATTENTION_MIXED] = CODE(attention_mixed),
    [FV_VK_LINEAR_BYTES] = CODE(linear_bytes),
    [FV_VK_ATTENTION_BYTES] = CODE(attention_bytes),
#if FOVEA_MATRIX_SHADERS
    [FV_VK_LINEAR_MATRIX] = CODE(linear_matrix),
    [FV_VK_ATTENTION_MATRIX] = CODE(attention_matrix),
    [FV_VK_LINEAR_LANES] = CODE(linear_lanes),
    [FV_VK_ATTENTION_LANES] = CODE(attention_lanes),
#endif
};

/* ---- The cache ---- */

/* Drivers trust what they are given, so a damaged file must not reach them. The cache only saves time, so
 * nothing here fails. A larger file than this is started anew, which also drops the pipelines of older
 * releases. */
#define MAX_CACHE_BYTES (64 * FV_MIB)

static bool cache_path(const fv_vk_pipelines *pipelines, fv_path *path) {
    const VkPhysicalDeviceProperties *device = &pipelines->device->facts->properties;
    const unsigned long long driver = fv_checksum(FV_CHECKSUM_START, device->pipelineCacheUUID, VK_UUID_SIZE);
    return fv_cache_path(
               fv_path_of("pipelines/%04x-%04x-%016llx", device->vendorID, device->deviceID, driver).text,
               path) == 0;
}

static void load_cache(fv_vk_pipelines *pipelines) {
    fv_path path;
    size_t size = 0;
    char *bytes = cache_path(pipelines, &path) ? fv_cache_read(path.text, MAX_CACHE_BYTES, &size) : NULL;
    const VkPipelineCacheCreateInfo create = {VK_TYPE(PIPELINE_CACHE_CREATE_INFO), .initialDataSize = size,
                                              .pInitialData = bytes};
    pipelines->cache_checksum = fv_checksum(FV_CHECKSUM_START, bytes, size);
    if (pipelines->device->vk->CreatePipelineCache(pipelines->device->handle, &create, NULL,
                                                   &pipelines->cache) != VK_SUCCESS)
        pipelines->cache = VK_NULL_HANDLE;
    free(bytes);
}

void fv_vk_save_cache(fv_vk_pipelines *pipelines, const fovea_settings *settings) {
    const fv_vk_device *device = pipelines->device;
    fv_path path;
    size_t size = 0;
    if (!pipelines->cache || !cache_path(pipelines, &path) ||
        device->vk->GetPipelineCacheData(device->handle, pipelines->cache, &size, NULL) != VK_SUCCESS)
        return;
    char *bytes = malloc(size);
    if (bytes &&
        device->vk->GetPipelineCacheData(device->handle, pipelines->cache, &size, bytes) == VK_SUCCESS) {
        const uint64_t sum = fv_checksum(FV_CHECKSUM_START, bytes, size);
        const int failure = sum == pipelines->cache_checksum ? 0 : fv_cache_write(path.text, bytes, size);
        pipelines->cache_checksum = sum;
        if (failure)
            fv_log(settings, FOVEA_LOG_WARNING,
                   "cannot keep compiled shaders in %s (%s), so each start compiles them", path.text,
                   strerror(failure));
    }
    free(bytes);
}

/* ---- Pipelines ---- */

#define CONSTANT_COUNT (sizeof(fv_vk_constants) / sizeof(uint32_t))

fovea_status fv_vk_pipelines_open(const fv_vk_device *device, fv_vk_pipelines *pipelines,
                                  fovea_error *error) {
    const fv_vk_api *vk = device->vk;
    const char *doing = "describing the shaders";
    *pipelines = (fv_vk_pipelines){.device = device};
    VkDescriptorSetLayoutBinding bindings[FV_VK_BINDINGS];
    for (uint32_t i = 0; i < FV_VK_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){.binding = i,
                                                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                                     .descriptorCount = 1,
                                                     .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set = {VK_TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO),
                                                 .bindingCount = FV_VK_BINDINGS, .pBindings = bindings};
    VK_TRY_CREATE(vk->CreateDescriptorSetLayout, device->handle, &set, &pipelines->set_layout, doing, error);

    const VkPushConstantRange arguments = {.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                           .size = sizeof(fv_vk_arguments)};
    const VkPipelineLayoutCreateInfo layout = {
        VK_TYPE(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &pipelines->set_layout,
        .pushConstantRangeCount = 1, .pPushConstantRanges = &arguments};
    VK_TRY_CREATE(vk->CreatePipelineLayout, device->handle, &layout, &pipelines->layout, doing, error);
    load_cache(pipelines);
    return FOVEA_OK;
}

void fv_vk_pipelines_close(fv_vk_pipelines *pipelines) {
    const fv_vk_device *device = pipelines->device;
    if (!device)
        return;
    for (int i = 0; i < pipelines->count; i++)
        device->vk->DestroyPipeline(device->handle, pipelines->each[i].handle, NULL);
    device->vk->DestroyPipelineCache(device->handle, pipelines->cache, NULL);
    device->vk->DestroyPipelineLayout(device->handle, pipelines->layout, NULL);
    device->vk->DestroyDescriptorSetLayout(device->handle, pipelines->set_layout, NULL);
    free(pipelines->each);
    *pipelines = (fv_vk_pipelines){0};
}

fovea_status fv_vk_want_kernel(fv_vk_pipelines *pipelines, const fv_vk_kernel *kernel, int *index,
                               fovea_error *error) {
    for (*index = 0; *index < pipelines->count; ++*index)
        if (memcmp(&pipelines->each[*index].kernel, kernel, sizeof *kernel) == 0)
            return FOVEA_OK;
    fv_vk_pipeline *grown = realloc(pipelines->each, ((size_t)pipelines->count + 1) * sizeof *grown);
    if (!grown)
        return FV_NO_MEMORY(error, "the pipelines");
    pipelines->each = grown;
    grown[pipelines->count++] = (fv_vk_pipeline){.kernel = *kernel};
    return FOVEA_OK;
}

static uint32_t *append(uint32_t *to, const uint32_t *words, size_t count) {
    memcpy(to, words, count * sizeof *to);
    return to + count;
}

/* Adds to a packed shader what GLSL cannot say. `words` has room for twice the code.
 *
 * It needs float16's subnormal numbers, which some GPUs flush unless asked. Only a device that offers them
 * may be asked. And NVIDIA's compiler cuts a chain of multiply-adds in two, at a cost in registers and
 * additions, unless each of them is marked as exact. */
static size_t amend(const VkShaderModuleCreateInfo *code, bool keeps_subnormals, uint32_t *words) {
    enum {
        HEADER_WORDS = 5,
        EXTENDED = 12,
        ENTRY_POINT = 15,
        EXECUTION_MODE = 16,
        CAPABILITY = 17,
        DECORATE = 71
    };
    enum { NO_CONTRACTION = 42, FMA = 50, DENORM_PRESERVE_MODE = 4459, DENORM_PRESERVE_CAPABILITY = 4464 };
    const uint32_t *body = code->pCode + HEADER_WORDS, *end = code->pCode + code->codeSize / sizeof *words;
    uint32_t *to = append(words, code->pCode, HEADER_WORDS);
    if (keeps_subnormals)
        to = append(to, (uint32_t[]){2 << 16 | CAPABILITY, DENORM_PRESERVE_CAPABILITY}, 2);
    bool is_marked = false;
    for (const uint32_t *at = body; at < end; at += *at >> 16) {
        to = append(to, at, *at >> 16);
        if ((*at & 0xffff) == ENTRY_POINT && keeps_subnormals)
            to = append(to, (uint32_t[]){4 << 16 | EXECUTION_MODE, at[2], DENORM_PRESERVE_MODE, 16}, 4);
        if ((*at & 0xffff) != DECORATE || is_marked)
            continue;
        is_marked = true;
        for (const uint32_t *later = at; later < end; later += *later >> 16)
            if ((*later & 0xffff) == EXTENDED && later[4] == FMA)
                to = append(to, (uint32_t[]){3 << 16 | DECORATE, later[2], NO_CONTRACTION}, 3);
    }
    return (size_t)(to - words) * sizeof *words;
}

static VkResult make_module(const fv_vk_device *device, fv_vk_shader shader, VkShaderModule *module) {
    VkShaderModuleCreateInfo code = shaders[shader];
    uint32_t *words = NULL;
    if (shader == FV_VK_LINEAR_PACKED || shader == FV_VK_ATTENTION_PACKED ||
        shader == FV_VK_ATTENTION_TILED || shader == FV_VK_LINEAR_MIXED || shader == FV_VK_ATTENTION_MIXED) {
        if (!(words = malloc(2 * code.codeSize)))
            return VK_ERROR_OUT_OF_HOST_MEMORY;
        code.codeSize = amend(&code, device->facts->can_keep_subnormals, words);
        code.pCode = words;
    }
    const VkResult result = device->vk->CreateShaderModule(device->handle, &code, NULL, module);
    free(words);
    return result;
}

static void build_one(void *context, size_t index, int thread) {
    (void)thread;
    const fv_vk_pipelines *pipelines = context;
    const fv_vk_device *device = pipelines->device;
    fv_vk_pipeline *own = &pipelines->each[pipelines->built + index];
    VkShaderModule module;
    own->result = make_module(device, own->kernel.shader, &module);
    if (own->result != VK_SUCCESS)
        return;

    VkSpecializationMapEntry entries[CONSTANT_COUNT];
    for (uint32_t i = 0; i < CONSTANT_COUNT; i++)
        entries[i] = (VkSpecializationMapEntry){
            .constantID = i, .offset = i * (uint32_t)sizeof(uint32_t), .size = sizeof(uint32_t)};
    const VkSpecializationInfo constants = {.mapEntryCount = CONSTANT_COUNT,
                                            .pMapEntries = entries,
                                            .dataSize = sizeof(fv_vk_constants),
                                            .pData = &own->kernel.constants};
    const uint32_t subgroup = own->kernel.constants.subgroup;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
        VK_TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT),
        .requiredSubgroupSize = subgroup};
    const VkPipelineShaderStageCreateInfo stage = {
        VK_TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
        .pNext = subgroup && device->facts->max_subgroup_size ? &size : NULL,
        .flags = subgroup ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0,
        .stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .module = module,
        .pName = "main",
        .pSpecializationInfo = &constants};
    const VkComputePipelineCreateInfo create = {VK_TYPE(COMPUTE_PIPELINE_CREATE_INFO), .stage = stage,
                                                .layout = pipelines->layout};
    own->result =
        device->vk->CreateComputePipelines(device->handle, pipelines->cache, 1, &create, NULL, &own->handle);
    device->vk->DestroyShaderModule(device->handle, module, NULL);
}

fovea_status fv_vk_build_pipelines(fv_vk_pipelines *pipelines, fv_pool *pool, fovea_error *error) {
    fv_pool_run(pool, (size_t)(pipelines->count - pipelines->built), build_one, pipelines);
    for (; pipelines->built < pipelines->count; pipelines->built++)
        VK_TRY(pipelines->each[pipelines->built].result, "compiling a shader", error);
    return FOVEA_OK;
}

fovea_status fv_vk_bind(const fv_vk_pipelines *pipelines, VkDescriptorPool pool,
                        const VkDescriptorBufferInfo buffers[FV_VK_BINDINGS], VkDescriptorSet *set,
                        fovea_error *error) {
    const fv_vk_device *device = pipelines->device;
    const VkDescriptorSetAllocateInfo allocate = {VK_TYPE(DESCRIPTOR_SET_ALLOCATE_INFO),
                                                  .descriptorPool = pool, .descriptorSetCount = 1,
                                                  .pSetLayouts = &pipelines->set_layout};
    VK_TRY(device->vk->AllocateDescriptorSets(device->handle, &allocate, set), "binding buffers", error);
    VkWriteDescriptorSet writes[FV_VK_BINDINGS];
    for (uint32_t i = 0; i < FV_VK_BINDINGS; i++)
        writes[i] = (VkWriteDescriptorSet){VK_TYPE(WRITE_DESCRIPTOR_SET),
                                           .dstSet = *set,
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                           .pBufferInfo = &buffers[i]};
    device->vk->UpdateDescriptorSets(device->handle, FV_VK_BINDINGS, writes, 0, NULL);
    return FOVEA_OK;
}
