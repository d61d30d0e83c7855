#include <string.h>

#include "backend/vulkan/engine.h"

fovea_status fv_vk_probe_lanes(fv_vk_engine *engine, fv_pool *pool, bool *matches, fovea_error *error) {
    const fv_vk_api *vk = &engine->vk;
    fv_vk_device *device = &engine->device;
    const fv_vk_kernel kernel = {FV_VK_PROBE,
                                 {.threads = 32, .slab_chunks = 1, .subgroup = 32, .head_chunks = 1}};
    int index;
    FV_TRY(fv_vk_want_kernel(&engine->pipelines, &kernel, &index, error));
    FV_TRY(fv_vk_build_pipelines(&engine->pipelines, pool, error));

    uint32_t verdict;
    VkDescriptorBufferInfo buffers[FV_VK_BINDINGS];
    for (int i = 0; i < FV_VK_BINDINGS; i++)
        buffers[i] = (VkDescriptorBufferInfo){engine->job.handle, 0, sizeof verdict};
    VkDescriptorSet set;
    FV_TRY(fv_vk_bind(&engine->pipelines, buffers, &set, error));

    VkCommandBuffer commands;
    FV_TRY(fv_vk_begin(device, &device->compute, &commands, error));
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, engine->pipelines.each[index].handle);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, engine->pipelines.layout, 0, 1, &set,
                              0, NULL);
    vk->CmdDispatch(commands, 1, 1, 1);
    fv_vk_barrier(vk, commands, false);
    vk->CmdCopyBuffer(commands, engine->job.handle, engine->staged_job.handle, 1,
                      &(VkBufferCopy){0, 0, sizeof verdict});
    fv_vk_barrier(vk, commands, true);
    FV_TRY(fv_vk_submit(device, &device->compute, 0, error));
    FV_TRY(fv_vk_wait(device, &device->compute, device->compute.submitted, error));
    memcpy(&verdict, engine->staged_job.mapped, sizeof verdict);
    *matches = verdict == 1;
    return FOVEA_OK;
}
