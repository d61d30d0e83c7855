#include <stdio.h>

#include "backend/vulkan/device.h"
#include "base/arith.h"

#define NO_TYPE UINT32_MAX

/* Higher is better; 0 will not do. */
static int rank_type(VkMemoryPropertyFlags flags, fv_vk_place place) {
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const bool local = flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (flags & ~(mappable | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT))
        return 0;
    if (place == FV_VK_ON_DEVICE) /* the mappable part of a card can be as small as 256 MiB */
        return local ? 3 + !(flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)
                     : 1 + !(flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return (flags & mappable) == mappable ? 1 + !local + 2 * !!(flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
                                          : 0;
}

static uint32_t choose_type(const VkPhysicalDeviceMemoryProperties *memory, uint32_t allowed,
                            fv_vk_place place) {
    uint32_t best = NO_TYPE;
    int best_rank = 0;
    for (uint32_t type = 0; type < memory->memoryTypeCount; type++) {
        const int rank = allowed >> type & 1 ? rank_type(memory->memoryTypes[type].propertyFlags, place) : 0;
        if (rank > best_rank) {
            best = type;
            best_rank = rank;
        }
    }
    return best;
}

static uint32_t heap_of(const fv_vk_facts *facts, fv_vk_place place) {
    const uint32_t type = choose_type(&facts->memory, UINT32_MAX, place);
    return type == NO_TYPE ? 0 : facts->memory.memoryTypes[type].heapIndex;
}

uint32_t fv_vk_device_heap(const fv_vk_facts *facts, VkDeviceSize wanted) {
    uint32_t best = heap_of(facts, FV_VK_ON_DEVICE);
    if (facts->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
        fv_vk_free_bytes(facts, best) >= wanted)
        return best;
    for (uint32_t heap = 0; heap < facts->memory.memoryHeapCount; heap++)
        if (fv_vk_free_bytes(facts, heap) > fv_vk_free_bytes(facts, best))
            best = heap;
    return best;
}

uint32_t fv_vk_host_heap(const fv_vk_facts *facts) {
    return heap_of(facts, FV_VK_ON_HOST);
}

static uint32_t types_in(const VkPhysicalDeviceMemoryProperties *memory, uint32_t heap) {
    uint32_t types = 0;
    for (uint32_t type = 0; type < memory->memoryTypeCount; type++)
        types |= (uint32_t)(memory->memoryTypes[type].heapIndex == heap) << type;
    return types;
}

fovea_status fv_vk_allocate(fv_vk_device *device, fv_vk_place place, VkDeviceSize size, fv_vk_buffer *buffer,
                            fovea_error *error) {
    const fv_vk_api *vk = device->vk;
    char doing[80];
    snprintf(doing, sizeof doing, "allocating %zu MiB %s", fv_ceil_div(size, FV_MIB),
             place == FV_VK_ON_DEVICE ? "on it" : "for it on the host");

    const uint32_t families[] = {device->compute.family, device->transfer.family};
    const bool addressed = device->has_addresses && place == FV_VK_ON_DEVICE;
    const bool shared = families[0] != families[1];
    const VkBufferCreateInfo create = {
        VK_TYPE(BUFFER_CREATE_INFO),
        .size = size,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 (place == FV_VK_ON_DEVICE ? VK_BUFFER_USAGE_STORAGE_BUFFER_BIT : 0) |
                 (addressed ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0),
        .sharingMode = shared ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
        .queueFamilyIndexCount = shared ? 2 : 0,
        .pQueueFamilyIndices = families};
    *buffer = (fv_vk_buffer){.size = size};
    VK_TRY_CREATE(vk->CreateBuffer, device->handle, &create, &buffer->handle, doing, error);

    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    if (place == FV_VK_ON_DEVICE)
        needs.memoryTypeBits &= types_in(&device->facts->memory, device->heap);
    const VkMemoryAllocateFlagsInfo flags = {VK_TYPE(MEMORY_ALLOCATE_FLAGS_INFO),
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo allocate = {
        VK_TYPE(MEMORY_ALLOCATE_INFO), .pNext = addressed ? &flags : NULL, .allocationSize = needs.size,
        .memoryTypeIndex = choose_type(&device->facts->memory, needs.memoryTypeBits, place)};
    const VkDeviceSize counted = place == FV_VK_ON_DEVICE ? needs.size : 0;
    if (allocate.memoryTypeIndex == NO_TYPE || device->allocated + counted > device->limit)
        return fv_vk_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, doing, error);
    VkDeviceMemory memory;
    const VkResult result = vk->AllocateMemory(device->handle, &allocate, NULL, &memory);
    device->ran_out |= place == FV_VK_ON_DEVICE && result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VK_TRY(result, doing, error);
    buffer->memory = memory;
    device->allocated += buffer->counted = counted;

    VK_TRY(vk->BindBufferMemory(device->handle, buffer->handle, memory, 0), doing, error);
    if (addressed)
        buffer->address = vk->GetBufferDeviceAddress(
            device->handle,
            &(VkBufferDeviceAddressInfo){VK_TYPE(BUFFER_DEVICE_ADDRESS_INFO), .buffer = buffer->handle});
    void *mapped = NULL;
    if (place == FV_VK_ON_HOST)
        VK_TRY(vk->MapMemory(device->handle, memory, 0, VK_WHOLE_SIZE, 0, &mapped), doing, error);
    buffer->mapped = mapped;
    return FOVEA_OK;
}

void fv_vk_free(fv_vk_device *device, fv_vk_buffer *buffer) {
    if (buffer->handle && !device->hung) {
        device->vk->DestroyBuffer(device->handle, buffer->handle, NULL);
        device->vk->FreeMemory(device->handle, buffer->memory, NULL);
    }
    device->allocated -= buffer->counted;
    *buffer = (fv_vk_buffer){0};
}
