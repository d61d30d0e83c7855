#include "backend/vulkan/api.h"

#include "base/arith.h"
#include "device/listing.h"

/* Between a loader and a driver: the first under which the loader vouches for the version of Vulkan. */
#define DRIVER_INTERFACE_VERSION 5

fv_mutex fv_vk_lifetime_lock = FV_MUTEX_INIT;

fovea_status fv_vk_check(VkResult result, const char *doing, fovea_error *error) {
    switch (result) {
    case VK_SUCCESS: return FOVEA_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return FV_FAIL(error, FOVEA_ERROR_MEMORY, "the Vulkan driver ran out of host memory while %s", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return FV_FAIL(error, FOVEA_ERROR_DEVICE, "the GPU ran out of memory while %s", doing);
    case VK_ERROR_DEVICE_LOST:
        return FV_FAIL(error, FOVEA_ERROR_COMPUTE, "the GPU was lost (reset or removed) while %s", doing);
    case VK_TIMEOUT: return FV_FAIL(error, FOVEA_ERROR_COMPUTE, "the GPU stopped answering while %s", doing);
    default: return FV_FAIL(error, FOVEA_ERROR_COMPUTE, "Vulkan error %d while %s", (int)result, doing);
    }
}

static PFN_vkGetInstanceProcAddr open_loader(void) {
    PFN_vkGetInstanceProcAddr find;
    void *loader = fv_os_load_library(FV_VULKAN_LIBRARY);
#ifdef FV_BUNDLED_LOADER
    /* NVIDIA's installer and containers bring a driver but no loader. */
    loader = loader ? loader : fv_os_load_library(FV_BUNDLED_LOADER);
#endif
    fv_find_function(loader, "vkGetInstanceProcAddr", (void *)&find);
    return find;
}

/* NVIDIA's driver does not start without libEGL.so.1, which servers and containers often lack. Its library
 * for EGL is the same driver and needs nothing. No manifest names it, so it is called without a loader. */
static PFN_vkGetInstanceProcAddr open_headless_driver(void) {
    static const char *const choices[] = {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT",
                                          "VK_LOADER_DRIVERS_DISABLE"};
    for (size_t i = 0; i < FV_COUNT(choices); i++)
        if (fv_os_variable(choices[i]))
            return NULL;
    void *driver = fv_os_load_library("libEGL_nvidia.so.0");
    VkResult (*negotiate)(uint32_t *);
    PFN_vkGetInstanceProcAddr find = NULL;
    if (fv_find_function(driver, "vk_icdNegotiateLoaderICDInterfaceVersion", (void *)&negotiate) &&
        negotiate(&(uint32_t){DRIVER_INTERFACE_VERSION}) == VK_SUCCESS)
        fv_find_function(driver, "vk_icdGetInstanceProcAddr", (void *)&find);
    return find;
}

static VkResult make_instance(PFN_vkGetInstanceProcAddr find, VkInstance *instance) {
    const VkApplicationInfo application = {VK_TYPE(APPLICATION_INFO), .pApplicationName = "fovea",
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo create = {VK_TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
    const PFN_vkCreateInstance make = find ? (PFN_vkCreateInstance)find(NULL, "vkCreateInstance") : NULL;
    fv_mutex_lock(&fv_vk_lifetime_lock);
    const VkResult result = make ? make(&create, NULL, instance) : VK_ERROR_INCOMPATIBLE_DRIVER;
    fv_mutex_unlock(&fv_vk_lifetime_lock);
    return result;
}

fovea_status fv_vk_api_open(fv_vk_api *vk, fovea_error *error) {
    *vk = (fv_vk_api){0};
    const PFN_vkGetInstanceProcAddr loader = open_loader();
    PFN_vkGetInstanceProcAddr find = loader;
    VkResult result = make_instance(find, &vk->instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        result = make_instance(find = open_headless_driver(), &vk->instance);
    if (!loader && !find)
        return FV_FAIL(error, FOVEA_ERROR_DEVICE,
                       "the Vulkan loader, " FV_VULKAN_LIBRARY ", is not installed");
    if (result != VK_SUCCESS) {
        vk->instance = VK_NULL_HANDLE;
        if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
            return FV_FAIL(error, FOVEA_ERROR_DEVICE,
                           "no Vulkan driver starts (none is installed, or none works)");
        return FV_FAIL(error, FOVEA_ERROR_DEVICE, "no Vulkan driver starts (error %d)", (int)result);
    }
    /* The loader unloads a driver with its last instance, and only then does NVIDIA's give all memory back.
     * But each new load of this part of it takes thread-local storage for good, and the sixteenth fails. */
    fv_os_keep_library("libnvidia-tls.so");
    bool complete = true;
#define FV_FIND(name) complete &= (vk->name = (PFN_vk##name)find(vk->instance, "vk" #name)) != NULL;
    FV_VULKAN_FUNCTIONS(FV_FIND)
    vk->GetMatrixProperties = (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)find(
        vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    if (complete)
        return FOVEA_OK;
    fv_vk_api_close(vk);
    return FV_FAIL(error, FOVEA_ERROR_DEVICE, "the Vulkan loader is older than version 1.2");
}

void fv_vk_api_close(fv_vk_api *vk) {
    fv_mutex_lock(&fv_vk_lifetime_lock);
    if (vk->instance && vk->DestroyInstance)
        vk->DestroyInstance(vk->instance, NULL);
    fv_mutex_unlock(&fv_vk_lifetime_lock);
    vk->instance = VK_NULL_HANDLE;
}
