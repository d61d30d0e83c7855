/* A cache file is the driver's data and then its checksum: drivers trust what they are given. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/vulkan/pipelines.h"
#include "base/arith.h"
#include "base/file.h"

/* A larger file is started anew, which also drops the pipelines of older releases. */
#define MAX_CACHE_BYTES (64 * FV_MIB)

static uint64_t checksum(const char *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3;
    return hash;
}

static bool cache_path(const fv_vk_pipelines *pipelines, char path[PATH_MAX]) {
    const VkPhysicalDeviceProperties *device = &pipelines->device->facts->properties;
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool named = caches && *caches == '/';
    if (!named && !(home && *home))
        return false;
    const unsigned long long driver = checksum((const char *)device->pipelineCacheUUID, VK_UUID_SIZE);
    return snprintf(path, PATH_MAX, "%s%s/fovea/pipelines/%04x-%04x-%016llx", named ? caches : home,
                    named ? "" : "/.cache", device->vendorID, device->deviceID, driver) < PATH_MAX;
}

void fv_vk_load_cache(fv_vk_pipelines *pipelines) {
    char path[PATH_MAX], *bytes = NULL;
    size_t size = 0;
    VkPipelineCacheCreateInfo create = {VK_TYPE(PIPELINE_CACHE_CREATE_INFO)};
    if (cache_path(pipelines, path) && fv_read_file(path, MAX_CACHE_BYTES, &bytes, &size, NULL) == FOVEA_OK &&
        size > sizeof(uint64_t)) {
        const uint64_t found = checksum(bytes, size - sizeof found);
        if (memcmp(&found, bytes + size - sizeof found, sizeof found) == 0) {
            pipelines->cache_checksum = found;
            create.initialDataSize = size - sizeof found;
            create.pInitialData = bytes;
        }
    }
    if (pipelines->device->vk->CreatePipelineCache(pipelines->device->handle, &create, NULL,
                                                   &pipelines->cache) != VK_SUCCESS)
        pipelines->cache = VK_NULL_HANDLE;
    free(bytes);
}

static bool write_whole(char path[PATH_MAX], const char *bytes, size_t size) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    const int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    errno = ENOSPC; /* what a short write means */
    const bool written = write(descriptor, bytes, size) == (ssize_t)size;
    if (close(descriptor) == 0 && written && rename(temporary, path) == 0)
        return true;
    unlink(temporary);
    return false;
}

void fv_vk_save_cache(const fv_vk_pipelines *pipelines, const fovea_settings *settings) {
    const fv_vk_device *device = pipelines->device;
    char path[PATH_MAX];
    size_t size = 0;
    if (!pipelines->cache || !cache_path(pipelines, path) ||
        device->vk->GetPipelineCacheData(device->handle, pipelines->cache, &size, NULL) != VK_SUCCESS)
        return;
    char *bytes = malloc(size + sizeof(uint64_t));
    if (bytes &&
        device->vk->GetPipelineCacheData(device->handle, pipelines->cache, &size, bytes) == VK_SUCCESS) {
        const uint64_t sum = checksum(bytes, size);
        memcpy(bytes + size, &sum, sizeof sum);
        if (sum != pipelines->cache_checksum && !write_whole(path, bytes, size + sizeof sum))
            fv_log(settings, FOVEA_LOG_WARNING,
                   "cannot keep compiled shaders in %s (%s), so each start compiles them", path,
                   strerror(errno));
    }
    free(bytes);
}
