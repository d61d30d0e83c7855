/* A job and a canvas in the form that the shaders read. */
#include <string.h>

#include "backend/vulkan/engine.h"

/* Pairs of (cosine, sine), with zeros where a head is padded. */
static size_t stage_rotary(const fv_job *job, int head_size, float *to) {
    const size_t rows = (size_t)job->rows[FV_SPACE_PATCHES], half = (size_t)head_size / 2;
    const size_t padded = fv_round_up(head_size, FV_VK_CHUNK);
    for (size_t row = 0; head_size && row < rows; row++, to += padded) {
        const float *angles = job->rotary + row * head_size;
        for (size_t pair = 0; pair < half; pair++) {
            to[2 * pair] = angles[pair];
            to[2 * pair + 1] = angles[half + pair];
        }
        memset(to + head_size, 0, (padded - head_size) * sizeof *to);
    }
    return rows * padded * sizeof *to;
}

/* For each workgroup of attention: its first query, and the start and end of its segment. */
static int stage_tiles(const fv_job *job, int tile_rows, int32_t (*to)[4]) {
    int count = 0;
    for (const fv_segment *segment = job->segments; segment < job->segments + job->segment_count; segment++)
        for (int done = 0; done < segment->rows; done += tile_rows)
            memcpy(to[count++],
                   (int32_t[4]){segment->first_row + done, segment->first_row,
                                segment->first_row + segment->rows},
                   sizeof *to);
    return count;
}

static void send(const fv_vk_engine *engine, fv_vk_range range, const void *from, size_t bytes,
                 VkCommandBuffer commands) {
    if (from)
        memcpy(engine->staged_job.mapped + range.offset, from, bytes);
    if (bytes)
        engine->vk.CmdCopyBuffer(commands, engine->staged_job.handle, engine->job.handle, 1,
                                 &(VkBufferCopy){range.offset, range.offset, bytes});
}

void fv_vk_send_inputs(fv_vk_engine *engine, const fv_job *job, const uint8_t *canvas,
                       VkCommandBuffer commands) {
    const fv_vk_layout *layout = &engine->layout;
    send(engine, layout->canvas, canvas, 3 * (size_t)job->canvas_width * job->canvas_height, commands);
    if (engine->job_serial == job->serial)
        return;
    engine->job_serial = job->serial;
    const size_t rows = (size_t)job->rows[FV_SPACE_PATCHES];
    void *rotary = engine->staged_job.mapped + layout->rotary.offset,
         *tiles = engine->staged_job.mapped + layout->tiles.offset;
    engine->tile_count = stage_tiles(job, (int)engine->tuning.attention.constants.tile_rows, tiles);
    send(engine, layout->patches, job->patches, rows * sizeof *job->patches, commands);
    send(engine, layout->taps, job->taps, rows * layout->tap_count * sizeof *job->taps, commands);
    send(engine, layout->rotary, NULL, stage_rotary(job, layout->head_size, rotary), commands);
    send(engine, layout->tiles, NULL, (size_t)engine->tile_count * FV_VK_QUAD_BYTES, commands);
}
