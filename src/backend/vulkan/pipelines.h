/* Shaders, their specialisations, and the pipelines made of them. */
#ifndef FV_VULKAN_PIPELINES_H
#define FV_VULKAN_PIPELINES_H

#include "backend/vulkan/device.h"
#include "base/pool.h"

typedef enum fv_vk_shader {
    FV_VK_PATCHES,
    FV_VK_GATHER,
    FV_VK_NORM,
    FV_VK_POOL,
    FV_VK_HEADS,
    FV_VK_MAP,
    FV_VK_PROBE,
    FV_VK_QUANTISE,
    FV_VK_LINEAR_PLAIN,
    FV_VK_ATTENTION_PLAIN,
    FV_VK_LINEAR_PACKED,
    FV_VK_ATTENTION_PACKED,
    FV_VK_ATTENTION_TILED,
    FV_VK_LINEAR_MIXED,
    FV_VK_ATTENTION_MIXED,
    FV_VK_LINEAR_BYTES,
    FV_VK_ATTENTION_BYTES,
    FV_VK_LINEAR_MATRIX,
    FV_VK_ATTENTION_MATRIX,
    FV_VK_LINEAR_LANES,
    FV_VK_ATTENTION_LANES,
    FV_VK_SHADER_COUNT
} fv_vk_shader;

/* The shaders' specialisation constants: member n has constant_id n. */
typedef struct fv_vk_constants {
    uint32_t threads, wide, slab_chunks, subgroup, aligned;
    union {
        uint32_t tile_rows, size; /* size: of a patch, a head, or a norm's span */
    };
    union {
        uint32_t tile_columns, tile_keys;
    };
    uint32_t part_rows;
    union {
        uint32_t part_columns, step_keys;
    };
    union {
        uint32_t m, lane_stride;
    };
    uint32_t n, k, head_chunks;
    union {
        uint32_t epilogue, to_operand, by_lanes;
    };
    uint32_t activation;
    union {
        uint32_t stages, combine;
    };
    uint32_t clamps;
} fv_vk_constants;

/* `constants.subgroup` is 0 where the shader works with any size. */
typedef struct fv_vk_kernel {
    fv_vk_shader shader;
    fv_vk_constants constants;
} fv_vk_kernel;

enum { FV_VK_INPUT, FV_VK_OUTPUT, FV_VK_CONSTANTS, FV_VK_WEIGHTS, FV_VK_JOB, FV_VK_BINDINGS };

/* The push constants. Only tier 3 reads the addresses. */
typedef struct fv_vk_arguments {
    uint32_t words[20];
    VkDeviceAddress input, weights;
} fv_vk_arguments;

typedef struct fv_vk_pipeline {
    fv_vk_kernel kernel;
    VkPipeline handle;
    VkResult result;
} fv_vk_pipeline;

typedef struct fv_vk_pipelines {
    const fv_vk_device *device;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipelineCache cache;
    uint64_t cache_checksum; /* of what is on disk */
    fv_vk_pipeline *each;
    int count, built;
} fv_vk_pipelines;

/* They need closing after a failure too. */
fovea_status fv_vk_pipelines_open(const fv_vk_device *device, fv_vk_pipelines *pipelines, fovea_error *error);
void fv_vk_pipelines_close(fv_vk_pipelines *pipelines);

/* Gives the kernel's index in `each`, adding it if it is new. */
fovea_status fv_vk_want_kernel(fv_vk_pipelines *pipelines, const fv_vk_kernel *kernel, int *index,
                               fovea_error *error);
/* Compiles those added since the last call, side by side. */
fovea_status fv_vk_build_pipelines(fv_vk_pipelines *pipelines, fv_pool *pool, fovea_error *error);
fovea_status fv_vk_bind(const fv_vk_pipelines *pipelines, VkDescriptorPool pool,
                        const VkDescriptorBufferInfo buffers[FV_VK_BINDINGS], VkDescriptorSet *set,
                        fovea_error *error);
/* Keeps what the driver has compiled on disk. A failure is only a warning. */
void fv_vk_save_cache(fv_vk_pipelines *pipelines, const fovea_settings *settings);

#endif
