/* A plan loaded on one CUDA device: what the files of the backend share. */
#ifndef FV_CUDA_GPU_H
#define FV_CUDA_GPU_H

#include "backend/cuda/api.h"
#include "backend/cuda/arguments.h"
#include "backend/cuda/tiles.h"
#include "backend/gpu/inputs.h"
#include "backend/gpu/runner.h"

enum { FV_CUDA_TURING = 1, FV_CUDA_AMPERE, FV_CUDA_HOPPER };

/* A fused step has no kernel: the step before it does its work. */
typedef enum fv_cuda_style { FV_CUDA_PLAIN, FV_CUDA_MMA, FV_CUDA_WGMMA, FV_CUDA_FUSED } fv_cuda_style;

typedef struct fv_cuda_step {
    fv_cuda_style style;
    CUfunction kernels[FV_CUDA_TILE_COUNT]; /* one for each tile, or each number of groups of queries */
    int kernel_count;
    int resident[FV_CUDA_ATTENTION_GROUPS]; /* of attention by mma.sync: the blocks on a multiprocessor */
    int granule, norm_tag;                  /* of a product that also does the norm after it; otherwise 0 */
    bool norms_twice;                       /* a norm also does the one after it */
    CUevent started;                        /* when profiling */
} fv_cuda_step;

typedef struct fv_cuda_group {
    CUdeviceptr weights; /* its own place, or that in the ring */
    unsigned char *kept; /* on the host, if streamed */
    CUevent sent, used;  /* likewise */
} fv_cuda_group;

#define FV_CUDA_MOST_TUNED_PRODUCTS 8

/* What `fovea tune` found best. A number counts from 1, and 0 leaves the choice to an estimate for each job.
 */
typedef struct fv_cuda_tuning {
    bool short_runs; /* products add in float16 where they may */
    int attention_groups;
    struct {
        const char *label; /* of its steps */
        int tile;
    } products[FV_CUDA_MOST_TUNED_PRODUCTS];
} fv_cuda_tuning;

/* All of a job that its launches depend on. The rest they read from the card's memory. */
typedef struct fv_cuda_shape {
    int rows[FV_SPACE_COUNT], tile_counts[FV_SCOPE_COUNT];
    int canvas_width, canvas_height, frames, tile_rows, variant;
    int gigaflop; /* long steps start in parts */
} fv_cuda_shape;

typedef struct fv_cuda_graph {
    CUgraphExec replay;              /* or NULL */
    fv_cuda_shape shape, last_shape; /* its own, and that of the pass before */
    uint64_t repeats;                /* of the last shape, in a row */
    int unused;                      /* recordings since the last replay, failed ones too */
} fv_cuda_graph;

typedef struct fv_cuda_recording {
    CUgraph graph;
    CUgraphNode last;
} fv_cuda_recording;

typedef struct fv_cuda_gpu {
    fv_gpu base;
    fv_cuda_api cu;
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction deliver;
    CUstream compute, transfer;
    CUevent staged[2], ended; /* the former while weights are loaded */
    int tier, multiprocessors;
    fv_cuda_tuning tuning;
    const fv_step *attention; /* one on tensor cores, and not in windows; or NULL */
    int fused_norms;
    bool profile;
    fv_cuda_graph graph;
    fv_cuda_recording *recording; /* while it is set, kernels go there in place of the stream */

    CUdeviceptr memory, arena, constants, job; /* one allocation, and its parts */
    void *pinned;                              /* likewise on the host: inputs, result, streamed groups */
    unsigned char *result, *not_finite;
    fv_gpu_inputs inputs;
    fv_cuda_group *groups;
    fv_cuda_step *steps;
} fv_cuda_gpu;

/* ---- images.c ---- */

/* The best tier that a card of this compute capability, such as 86, runs in this build. */
int fv_cuda_best_tier(int capability);
const void *fv_cuda_image(int tier);

/* ---- memory.c ---- */

/* Settles what is streamed, and takes all memory. */
fovea_status fv_cuda_allocate(fv_cuda_gpu *gpu, const fovea_settings *settings, fv_target *target,
                              fovea_error *error);

/* ---- weights.c ---- */

/* Packs every matrix, and sends the resident ones and the constants. */
fovea_status fv_cuda_load_weights(fv_cuda_gpu *gpu, fovea_error *error);

/* ---- kernels.c ---- */

/* Finds each step's kernels, and sets the height of attention's tiles. */
fovea_status fv_cuda_find_kernels(fv_cuda_gpu *gpu, fovea_error *error);

/* Whether its attention runs on tensor cores. */
bool fv_cuda_takes_head(int head_size);
/* In a block of that kernel of a step that takes mma.sync. */
size_t fv_cuda_mma_threads(const fv_cuda_gpu *gpu, const fv_step *step, int kernel);

/* ---- choices.c ---- */

/* Tells the tuner what there is to choose, and takes its choices. */
void fv_cuda_read_tuning(fv_cuda_gpu *gpu);
/* Of attention on tensor cores, outside windows. */
int fv_cuda_most_groups(const fv_cuda_gpu *gpu, int head_size);
int fv_cuda_choose_groups(const fv_cuda_gpu *gpu, const fv_job *job);
/* The index of a product's kernel. */
int fv_cuda_choose_tile(const fv_cuda_gpu *gpu, int index, fv_cuda_product product);

/* ---- launch.c ---- */

/* With `eager`, the kernel may start before the one before it has ended. */
fovea_status fv_cuda_launch(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job, bool eager,
                            fovea_error *error);

fovea_status fv_cuda_deliver(const fv_cuda_gpu *gpu, const fv_job *job, fovea_error *error);

/* ---- graph.c ---- */

bool fv_cuda_has_graph(const fv_cuda_gpu *gpu, const fv_job *job);
/* For the host to do while the card runs that job. */
void fv_cuda_record_if_repeated(fv_cuda_gpu *gpu, const fv_job *job);
fovea_status fv_cuda_add_node(const fv_cuda_gpu *gpu, const CUlaunchConfig *config, CUfunction kernel,
                              void **arguments, fovea_error *error);
void fv_cuda_drop_graph(fv_cuda_gpu *gpu);

/* ---- run.c ---- */

fovea_status fv_cuda_start_steps(const fv_cuda_gpu *gpu, const fv_job *job, fovea_error *error);
fovea_status fv_cuda_run(fv_cuda_gpu *gpu, const fv_job *job, const uint8_t *canvas,
                         double *step_milliseconds, fovea_error *error);

#endif
