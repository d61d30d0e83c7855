#ifndef FV_VULKAN_LISTING_H
#define FV_VULKAN_LISTING_H

#include "backend/backend.h"
#include "backend/vulkan/facts.h"

void fv_vk_list(fv_listing *listing);
fovea_status fv_vk_find(const fv_vk_api *vk, const fv_target *target, fv_vk_facts *facts, fovea_error *error);

#endif
