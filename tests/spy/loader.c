/* A libvulkan.so.1 for tests: it forwards to the real loader, and logs or spoils calls on the way.
 *
 *   SPY_LOADER            the real loader's path
 *   SPY_LOG               a file that gets a line for each watched call: its name, then two numbers
 *   SPY_FAIL_<Function>   "N RESULT": call N of that function, from 1, returns RESULT and does nothing
 *   SPY_LOSE_CARD<N>      "COUNT": that card is lost for good after so many submissions with dispatches
 *   SPY_RESET_CARD<N>     "COUNT": likewise, but each time that it is opened anew it takes so many again
 *   SPY_HEAP_MIB          every heap seems to be this large, and empty
 *   SPY_NO_MEMORY         for a driver without memory: allocations are feigned, and the process ends once its
 *                         pipelines are compiled
 *   SPY_DROP_BARRIERS     barriers are not recorded
 *   SPY_BREAK             "crash" or "hang": what the driver does when it is loaded
 *   SPY_CARDS             see cards.c
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cards.h"

#define MOST_QUEUES 256

static PFN_vkGetInstanceProcAddr real_find;
static int log_file = -1;

static void note(const char *name, uint64_t first, uint64_t second) {
    dprintf(log_file, "%s %llu %llu\n", name, (unsigned long long)first, (unsigned long long)second);
}

__attribute__((constructor)) static void start(void) {
    const char *log_path = getenv("SPY_LOG"), *loader_path = getenv("SPY_LOADER");
    if (log_path)
        log_file = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    note("Opened", 0, 0);
    const char *fault = getenv("SPY_BREAK");
    if (fault && strcmp(fault, "hang") == 0)
        pause();
    if (fault)
        raise(SIGSEGV);
    void *loader = loader_path ? dlopen(loader_path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *symbol = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    if (!symbol)
        abort();
    memcpy(&real_find, &symbol, sizeof real_find);
}

static VkResult planned_result(const char *variable, int call) {
    char *rest = getenv(variable);
    return rest && strtol(rest, &rest, 10) == call ? (VkResult)strtol(rest, NULL, 10) : VK_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists of parameters
#define FALLIBLE(name, parameters, arguments, first, second)                                                 \
    static PFN_vk##name real_##name;                                                                         \
    static VkResult spy_##name parameters {                                                                  \
        static atomic_int calls;                                                                             \
        VkResult result = planned_result("SPY_FAIL_" #name, ++calls);                                        \
        if (result == VK_SUCCESS)                                                                            \
            result = real_##name arguments;                                                                  \
        if (result == VK_SUCCESS)                                                                            \
            note(#name, (uint64_t)(first), (uint64_t)(second));                                              \
        return result;                                                                                       \
    }
#define CREATOR(name, Parent, Info, Handle, first, second)                                                   \
    FALLIBLE(name, (Parent parent, const Info *info, const VkAllocationCallbacks *host, Handle *made),       \
             (parent, info, host, made), first, second)
#define WATCHED(name, parameters, arguments, first, second)                                                  \
    static PFN_vk##name real_##name;                                                                         \
    static void spy_##name parameters {                                                                      \
        note(#name, (uint64_t)(first), (uint64_t)(second));                                                  \
        real_##name arguments;                                                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)

/* Specialisation constant n, which tells pipelines apart. */
static uint32_t constant(const VkComputePipelineCreateInfo *info, int n) {
    return ((const uint32_t *)info->stage.pSpecializationInfo->pData)[n];
}

/* A thread asks a device for its queue before it makes another. */
static _Thread_local int newest_card;
static _Thread_local bool dispatched; /* since the last submission */
static struct {
    _Atomic(VkQueue) handle;
    int card, submissions;
} queues[MOST_QUEUES];
static atomic_int queue_count;
static PFN_vkGetDeviceQueue real_GetDeviceQueue;

static void spy_GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *queue) {
    real_GetDeviceQueue(device, family, index, queue);
    if (getenv("SPY_CARDS") && queue_count < MOST_QUEUES) {
        const int number = queue_count++;
        queues[number].card = newest_card;
        queues[number].handle = *queue;
    }
}

/* The latest, as a handle may be used again. */
static int queue_number(VkQueue queue) {
    int number = queue_count ? queue_count - 1 : 0;
    while (number > 0 && queues[number].handle != queue)
        number--;
    return number;
}

// clang-format off
CREATOR(CreateDevice, VkPhysicalDevice, VkDeviceCreateInfo, VkDevice, newest_card = card_number(parent), 0)
CREATOR(CreateBuffer, VkDevice, VkBufferCreateInfo, VkBuffer,
        info->size, (info->usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT) != 0)
CREATOR(AllocateMemory, VkDevice, VkMemoryAllocateInfo, VkDeviceMemory, *made, info->allocationSize)
CREATOR(CreateCommandPool, VkDevice, VkCommandPoolCreateInfo, VkCommandPool, 0, 0)
CREATOR(CreateSemaphore, VkDevice, VkSemaphoreCreateInfo, VkSemaphore, 0, 0)
CREATOR(CreateDescriptorPool, VkDevice, VkDescriptorPoolCreateInfo, VkDescriptorPool, 0, 0)
CREATOR(CreateShaderModule, VkDevice, VkShaderModuleCreateInfo, VkShaderModule, info->codeSize, 0)
CREATOR(CreatePipelineCache, VkDevice, VkPipelineCacheCreateInfo, VkPipelineCache, info->initialDataSize, 0)
FALLIBLE(CreateComputePipelines,
         (VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo *info,
          const VkAllocationCallbacks *host, VkPipeline *made),
         (device, cache, count, info, host, made), constant(info, 5), constant(info, 13))
FALLIBLE(MapMemory,
         (VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
          VkMemoryMapFlags flags, void **mapped),
         (device, memory, offset, size, flags, mapped), 0, 0)
FALLIBLE(QueueSubmit, (VkQueue queue, uint32_t count, const VkSubmitInfo *info, VkFence fence),
         (queue, count, info, fence), queues[queue_number(queue)].card, dispatched)
FALLIBLE(WaitSemaphores, (VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t patience),
         (device, info, patience), 0, 0)
WATCHED(FreeMemory, (VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *host),
        (device, memory, host), memory, 0)
WATCHED(CmdDispatch, (VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z),
        (commands, x, y, z), (uint64_t)x * y * z, (dispatched = true, 0))
// clang-format on

static bool is_used_up(const char *fault, int card, int *submissions) {
    char variable[32];
    snprintf(variable, sizeof variable, "SPY_%s_CARD%d", fault, card);
    const char *allowed = getenv(variable);
    return allowed && (*submissions)++ >= strtol(allowed, NULL, 10);
}

static VkResult submit_unless_lost(VkQueue queue, uint32_t count, const VkSubmitInfo *info, VkFence fence) {
    static int submissions_of_card[MOST_CARDS];
    const int number = queue_number(queue), card = queues[number].card;
    const bool lost = dispatched && (is_used_up("LOSE", card, &submissions_of_card[card]) ||
                                     is_used_up("RESET", card, &queues[number].submissions));
    const VkResult result = lost ? VK_ERROR_DEVICE_LOST : spy_QueueSubmit(queue, count, info, fence);
    dispatched = false;
    return result;
}

static PFN_vkGetPhysicalDeviceMemoryProperties2 real_GetPhysicalDeviceMemoryProperties2;

static void spy_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device,
                                                   VkPhysicalDeviceMemoryProperties2 *memory) {
    real_GetPhysicalDeviceMemoryProperties2(device, memory);
    if (getenv("SPY_NO_MEMORY"))
        memory->memoryProperties = (VkPhysicalDeviceMemoryProperties){
            .memoryTypeCount = 1,
            .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                 VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                             0}},
            .memoryHeapCount = 1,
            .memoryHeaps = {{0, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
    const char *mib = getenv("SPY_HEAP_MIB");
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = memory->pNext;
    for (uint32_t i = 0; mib && i < memory->memoryProperties.memoryHeapCount; i++) {
        memory->memoryProperties.memoryHeaps[i].size = strtoull(mib, NULL, 10) << 20;
        if (budget) {
            budget->heapBudget[i] = memory->memoryProperties.memoryHeaps[i].size;
            budget->heapUsage[i] = 0;
        }
    }
}

static void do_nothing(void) {}

static VkResult succeed(void) {
    return VK_SUCCESS;
}

static void need_any_memory(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
    (void)device, (void)buffer;
    *needs = (VkMemoryRequirements){.size = 1, .alignment = 1, .memoryTypeBits = 1};
}

/* The first use of mapped memory comes after this call, so the process ends here. */
static void leave(void) {
    fflush(stdout);
    _exit(0);
}

/* Enough to compile the pipelines. */
static PFN_vkVoidFunction without_memory(const char *name) {
    if (strcmp(name, "vkGetBufferMemoryRequirements") == 0)
        return (PFN_vkVoidFunction)need_any_memory;
    static const char *const feigned[] = {"vkAllocateMemory", "vkBindBufferMemory", "vkMapMemory",
                                          "vkAllocateCommandBuffers", "vkCreateSemaphore"};
    for (size_t i = 0; i < sizeof feigned / sizeof *feigned; i++)
        if (strcmp(name, feigned[i]) == 0)
            return (PFN_vkVoidFunction)succeed;
    return strcmp(name, "vkGetPipelineCacheData") == 0 ? leave : NULL;
}

#define INTERCEPT(function)                                                                                  \
    if (strcmp(name, "vk" #function) == 0) {                                                                 \
        real_##function = (PFN_vk##function)real;                                                            \
        return (PFN_vkVoidFunction)spy_##function;                                                           \
    }

__attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    const PFN_vkVoidFunction real = disguise(name, real_find(instance, name));
    if (getenv("SPY_NO_MEMORY") && without_memory(name))
        return without_memory(name);
    if (strcmp(name, "vkQueueSubmit") == 0) {
        real_QueueSubmit = (PFN_vkQueueSubmit)real;
        return (PFN_vkVoidFunction)submit_unless_lost;
    }
    INTERCEPT(CreateDevice)
    INTERCEPT(CreateBuffer)
    INTERCEPT(AllocateMemory)
    INTERCEPT(CreateCommandPool)
    INTERCEPT(CreateSemaphore)
    INTERCEPT(CreateDescriptorPool)
    INTERCEPT(CreateShaderModule)
    INTERCEPT(CreatePipelineCache)
    INTERCEPT(CreateComputePipelines)
    INTERCEPT(MapMemory)
    INTERCEPT(GetDeviceQueue)
    INTERCEPT(WaitSemaphores)
    INTERCEPT(FreeMemory)
    INTERCEPT(CmdDispatch)
    INTERCEPT(GetPhysicalDeviceMemoryProperties2)
    return strcmp(name, "vkCmdPipelineBarrier") == 0 && getenv("SPY_DROP_BARRIERS") ? do_nothing : real;
}
