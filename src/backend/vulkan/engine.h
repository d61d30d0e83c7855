/* A plan loaded on one Vulkan device: what the files of the backend share. */
#ifndef FV_VULKAN_ENGINE_H
#define FV_VULKAN_ENGINE_H

#include "backend/vulkan/layout.h"
#include "backend/vulkan/tuning.h"
#include "plan/job.h"

typedef struct fv_vk_step {
    int pipelines[FV_VK_SIZES];
    VkDescriptorSet set;
    VkDeviceAddress input, weights;
    float output_factor;
} fv_vk_step;

typedef struct fv_vk_engine {
    const fv_plan *plan;
    fv_vk_api vk;
    fv_vk_facts facts;
    fv_vk_device device;
    fv_vk_layout layout;
    fv_vk_tuning tuning;
    fv_vk_pipelines pipelines;
    fv_vk_step *steps;

    fv_vk_buffer arena, constants, job;  /* on the device */
    fv_vk_buffer staged_job, result;     /* on the host */
    fv_vk_buffer *groups;                /* on the device, or on the host if streamed */
    fv_vk_buffer slots[FV_VK_MAX_SLOTS]; /* streamed group n passes through slot n % slot_count */
    VkQueryPool timestamps;              /* when profiling */

    uint64_t job_serial; /* of the job on the device */
    int tile_count;      /* of its attention */
    double flop_per_millisecond;
} fv_vk_engine;

/* ---- engine.c ---- */

/* The engine must start zeroed, and needs closing after a failure too. */
fovea_status fv_vk_engine_open(fv_vk_engine *engine, const fv_plan *plan, const fovea_settings *settings,
                               const fv_target *target, fv_pool *pool, fovea_error *error);
void fv_vk_engine_close(fv_vk_engine *engine);

/* ---- probe.c ---- */

/* Whether the device's matrices have the layout that tier 3 relies on. It uses the job's buffers. */
fovea_status fv_vk_probe_lanes(fv_vk_engine *engine, fv_pool *pool, bool *matches, fovea_error *error);

/* ---- weights.c, constants.c ---- */

/* What packing learns of one stored row of weights. */
typedef struct fv_vk_row_facts {
    int source; /* the matrix's row; -1 for padding */
    float unit; /* a stored 1 stands for this */
    float norm;
} fv_vk_row_facts;

/* Packs every matrix and sends the resident ones. `rows` gets an array for each linear step, which is the
 * caller's to free, after a failure too. */
fovea_status fv_vk_load_weights(fv_vk_engine *engine, fv_pool *pool, fv_vk_row_facts **rows,
                                fovea_error *error);
/* Fills the zeroed constants, and each step's output factor. */
fovea_status fv_vk_write_constants(fv_vk_engine *engine, fv_vk_row_facts *const *rows,
                                   unsigned char *constants, fovea_error *error);

/* ---- launch.c ---- */

fv_vk_kernel fv_vk_kernel_of(const fv_vk_engine *engine, int index, int size);

/* A step's workgroups. They can be split along y, whose first is argument 0. */
typedef struct fv_vk_launch {
    VkPipeline pipeline;
    uint32_t x, y, z;
    fv_vk_arguments arguments;
} fv_vk_launch;

fv_vk_launch fv_vk_launch_of(const fv_vk_engine *engine, int index, const fv_job *job);

/* ---- inputs.c ---- */

/* Stages the canvas, and the job if it is new, and records their copies. */
void fv_vk_send_inputs(fv_vk_engine *engine, const fv_job *job, const uint8_t *canvas,
                       VkCommandBuffer commands);

/* ---- run.c ---- */

/* Makes what came before visible to shaders, copies and, with `to_host`, the host. */
void fv_vk_barrier(const fv_vk_api *vk, VkCommandBuffer commands, bool to_host);
/* Submits a copy to the start of `to` on the transfer queue, once compute submission `after` is done. */
fovea_status fv_vk_send(fv_vk_device *device, const fv_vk_buffer *from, const fv_vk_buffer *to, size_t bytes,
                        uint64_t after, fovea_error *error);
/* The slot that a streamed group passes through. */
int fv_vk_slot_of(const fv_vk_layout *layout, int group);
fovea_status fv_vk_run(fv_vk_engine *engine, const fv_job *job, const uint8_t *canvas,
                       double *step_milliseconds, fovea_error *error);

#endif
