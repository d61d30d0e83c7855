/* Which groups of weights stay on the device within a limit. */
#include "backend/vulkan/layout.h"

/* One slot is read while the other is filled. A third evens out groups that take longer than others. */
#define FEWEST_SLOTS 2

static size_t allocation(size_t bytes) {
    return fv_round_up(bytes, FV_VK_PAGE);
}

static size_t fixed_need(const fv_vk_layout *layout) {
    return allocation(layout->arena_bytes) + allocation(layout->constants_bytes) +
           allocation(fv_vk_job_bytes(layout));
}

size_t fv_vk_resident_need(const fv_vk_layout *layout) {
    size_t need = fixed_need(layout);
    for (int i = 0; i < layout->group_count; i++)
        need += allocation(layout->groups[i].bytes);
    return need;
}

size_t fv_vk_streamed_need(const fv_vk_layout *layout) {
    const size_t streamed = fixed_need(layout) + FEWEST_SLOTS * allocation(layout->largest_group);
    const size_t resident = fv_vk_resident_need(layout);
    return FV_MIN(streamed, resident);
}

/* Resident groups are spread evenly, from the first on, so that the bus and the shaders are busy together
 * throughout. What that leaves over goes to whichever groups still fit. */
static void spread_resident_groups(fv_vk_layout *layout, size_t room) {
    const double share = (double)room / (double)(fv_vk_resident_need(layout) - fixed_need(layout));
    double earned = 0;
    for (int i = 0; i < layout->group_count; i++)
        layout->groups[i].streamed = true;
    for (int pass = 0; pass < 2; pass++)
        for (fv_vk_group *group = layout->groups; group < layout->groups + layout->group_count; group++) {
            const size_t bytes = allocation(group->bytes);
            if (group->streamed && bytes <= room && (earned >= 0 || pass == 1)) {
                group->streamed = false;
                room -= bytes;
                earned -= (double)bytes;
            }
            earned += share * (double)bytes;
        }
}

bool fv_vk_fit(fv_vk_layout *layout, size_t limit) {
    if (limit >= fv_vk_resident_need(layout))
        return true;
    if (limit < fv_vk_streamed_need(layout))
        return false;
    const size_t room = limit - fixed_need(layout), slot = allocation(layout->largest_group);
    layout->slot_count = (int)FV_MIN(room / slot, FV_VK_MAX_SLOTS);
    spread_resident_groups(layout, room - layout->slot_count * slot);
    return true;
}
