/* The steps of a pass as one CUDA graph, for pictures of the size that came last. That shortens the gaps
 * between kernels, and a slow host no longer holds up a small tower.
 *
 * The graph is built node by node. While a stream is being captured, an engine in the same process could not
 * synchronise its device. */
#include <string.h>

#include "backend/cuda/gpu.h"

static const char doing[] = "recording a graph";

static fv_cuda_shape shape_of(const fv_cuda_gpu *gpu, const fv_job *job) {
    fv_cuda_shape shape = {.canvas_width = job->canvas_width,
                           .canvas_height = job->canvas_height,
                           .frames = job->frames,
                           .variant = gpu->base.variant,
                           .tile_rows = gpu->inputs.tile_rows[0],
                           .gigaflop = (int)(fv_plan_flop(gpu->base.plan, job) / 1e9)};
    memcpy(shape.rows, job->rows, sizeof shape.rows);
    for (int scope = 0; scope < FV_SCOPE_COUNT; scope++)
        shape.tile_counts[scope] = (int)gpu->inputs.tile_counts[scope];
    return shape;
}

static bool is_same(const fv_cuda_shape *a, const fv_cuda_shape *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static fovea_status follow(const fv_cuda_api *cu, const fv_cuda_recording *recording, CUgraphNode node,
                           bool overlaps, fovea_error *error) {
#if FV_CUDA_GRAPHS_OVERLAP
    const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                   .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CU_TRY(cu, cuGraphAddDependencies(recording->graph, &recording->last, &node, overlaps ? &early : NULL, 1),
           doing, error);
#else
    (void)overlaps;
    CU_TRY(cu, cuGraphAddDependencies(recording->graph, &recording->last, &node, 1), doing, error);
#endif
    return FOVEA_OK;
}

fovea_status fv_cuda_add_node(const fv_cuda_gpu *gpu, const CUlaunchConfig *config, CUfunction kernel,
                              void **arguments, fovea_error *error) {
    fv_cuda_recording *recording = gpu->recording;
    const CUDA_KERNEL_NODE_PARAMS parameters = {.func = kernel,
                                                .gridDimX = config->gridDimX,
                                                .gridDimY = config->gridDimY,
                                                .gridDimZ = 1,
                                                .blockDimX = config->blockDimX,
                                                .blockDimY = 1,
                                                .blockDimZ = 1,
                                                .sharedMemBytes = config->sharedMemBytes,
                                                .kernelParams = arguments};
    CUgraphNode node;
    CU_TRY(&gpu->cu, cuGraphAddKernelNode(&node, recording->graph, NULL, 0, &parameters), doing, error);
    if (recording->last)
        FV_TRY(follow(&gpu->cu, recording, node, config->numAttrs > 0, error));
    recording->last = node;
    return FOVEA_OK;
}

bool fv_cuda_has_graph(const fv_cuda_gpu *gpu, const fv_job *job) {
    if (!gpu->graph.replay)
        return false;
    const fv_cuda_shape shape = shape_of(gpu, job);
    return is_same(&shape, &gpu->graph.shape);
}

void fv_cuda_drop_graph(fv_cuda_gpu *gpu) {
    if (gpu->graph.replay)
        gpu->cu.cuGraphExecDestroy(gpu->graph.replay);
    gpu->graph.replay = NULL;
}

/* A graph only saves time, so a failure leaves the old one and is no error. */
static void record(fv_cuda_gpu *gpu, const fv_job *job, const fv_cuda_shape *shape) {
    const fv_cuda_api *cu = &gpu->cu;
    fv_cuda_recording recording = {0};
    if (cu->cuGraphCreate(&recording.graph, 0) != CUDA_SUCCESS)
        return;
    CUgraphExec replay;
    gpu->recording = &recording;
    if (fv_cuda_start_steps(gpu, job, NULL) == FOVEA_OK &&
        cu->cuGraphInstantiateWithFlags(&replay, recording.graph, 0) == CUDA_SUCCESS) {
        fv_cuda_drop_graph(gpu);
        gpu->graph.replay = replay;
        gpu->graph.shape = *shape;
    }
    gpu->recording = NULL;
    cu->cuGraphDestroy(recording.graph);
}

/* Recording takes up to 3 ms, so it waits for a size to repeat, and twice as long after each recording that
 * was of no use. */
void fv_cuda_record_if_repeated(fv_cuda_gpu *gpu, const fv_job *job) {
    if (gpu->profile || gpu->base.layout.ring_bytes ||
        (gpu->tier == FV_CUDA_HOPPER && !FV_CUDA_GRAPHS_OVERLAP))
        return;
    fv_cuda_graph *graph = &gpu->graph;
    const fv_cuda_shape shape = shape_of(gpu, job);
    graph->repeats = is_same(&shape, &graph->last_shape) ? graph->repeats + 1 : 0;
    graph->last_shape = shape;
    if (graph->replay && is_same(&shape, &graph->shape)) {
        graph->unused = 0;
    } else if (graph->repeats >> graph->unused) {
        graph->unused++;
        record(gpu, job, &shape);
    }
}
