/* The part of CUDA's driver that opens a card and runs work on it. One lock makes it safe for threads. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "base/arith.h"
#include "ptx.h"

#define MOST_ALLOCATIONS 64
#define MOST_STREAMS 32
#define KIB 1024
#define DEFAULT_SHARED_BYTES (48 * KIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock(const int *held) {
    (void)held;
    pthread_mutex_unlock(&lock);
}
#define LOCK() __attribute__((cleanup(unlock), unused)) const int held = pthread_mutex_lock(&lock)

void die(const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    fputs("CUDA emulator: ", stderr);
    vfprintf(stderr, format, rest);
    fputs("\n", stderr);
    va_end(rest);
    abort();
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

/* ---- Contexts ---- */

static struct CUctx_st { CUdevice device; } contexts[8];
static _Thread_local CUcontext current;
static atomic_int context_users;

static int attribute(CUdevice_attribute which) {
    int value;
    if (!current)
        die("no context is current");
    cuDeviceGetAttribute(&value, which, current->device);
    return value;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_NOT_FOUND ? "named symbol not found" : "invalid argument";
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &contexts[device];
    contexts[device].device = device;
    context_users++;
    return CUDA_SUCCESS;
}

/* EMULATOR_RELEASED names a file that is made when the last user lets go. */
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    (void)device;
    const char *path = getenv("EMULATOR_RELEASED");
    if (--context_users == 0 && path)
        close(creat(path, 0600));
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (context_users < 1)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = current;
    current = NULL;
    return CUDA_SUCCESS;
}

/* ---- Streams ---- */

typedef struct work {
    launch launch; /* if it has a kernel */
    void *to;      /* if it copies, or without `from` clears */
    const void *from;
    size_t bytes;
    CUstream awaited; /* up to `bytes` of its works */
    CUevent recorded;
    struct work *next;
} work;

struct CUstream_st {
    work *first, *last;
    size_t given, done;
};

struct CUevent_st {
    CUstream stream;
    size_t given; /* when it was recorded */
    struct timespec time;
};

static CUstream streams[MOST_STREAMS];

static CUresult give(CUstream stream, const work *given) {
    work *kept = aligned_alloc(_Alignof(work), sizeof *given);
    if (!kept)
        die("out of memory");
    *kept = *given;
    *(stream->first ? &stream->last->next : &stream->first) = kept;
    stream->last = kept;
    stream->given++;
    return CUDA_SUCCESS;
}

// NOLINTNEXTLINE(misc-no-recursion): one stream awaits another
static CUresult advance(CUstream stream, size_t until) {
    for (; stream && stream->done < until; stream->done++) {
        work *w = stream->first;
        if (w->launch.kernel)
            run_grid(&w->launch);
        else if (w->recorded)
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &w->recorded->time);
        else if (w->to && w->from)
            memcpy(w->to, w->from, w->bytes);
        else if (w->to)
            memset(w->to, 0, w->bytes);
        else
            advance(w->awaited, w->bytes);
        stream->first = w->next;
        free(w);
    }
    return CUDA_SUCCESS;
}

static void finish_all(void) {
    for (int i = 0; i < MOST_STREAMS; i++)
        if (streams[i])
            advance(streams[i], streams[i]->given);
}

static CUstream *place_of(CUstream stream) {
    for (int i = 0; i < MOST_STREAMS; i++)
        if (streams[i] == stream)
            return &streams[i];
    die("too many streams, or an unknown one");
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    (void)flags;
    LOCK();
    *stream = *place_of(NULL) = allocate(sizeof **stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    LOCK();
    finish_all();
    *place_of(stream) = NULL;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    LOCK();
    return advance(stream, stream->given);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    (void)flags;
    LOCK();
    return give(stream, &(work){.awaited = event->stream, .bytes = event->given});
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    (void)flags;
    *event = allocate(sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    LOCK();
    finish_all();
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCK();
    *event = (struct CUevent_st){.stream = stream, .given = stream->given + 1};
    return give(stream, &(work){.recorded = event});
}

CUresult cuEventSynchronize(CUevent event) {
    LOCK();
    return advance(event->stream, event->given);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3f +
                    (float)(end->time.tv_nsec - start->time.tv_nsec) * 1e-6f;
    return CUDA_SUCCESS;
}

/* ---- Memory. The card and the host share addresses. ---- */

static struct allocation {
    unsigned char *start;
    size_t bytes;
} allocations[MOST_ALLOCATIONS];

static struct allocation *allocation_of(uint64_t address, size_t bytes) {
    for (struct allocation *a = allocations; a < allocations + MOST_ALLOCATIONS; a++)
        if (address >= (uintptr_t)a->start && address + bytes <= (uintptr_t)a->start + a->bytes)
            return a;
    return NULL;
}

bool is_allocated(uint64_t address, size_t bytes) {
    return allocation_of(address, bytes);
}

static void *checked(uint64_t address, size_t bytes) {
    const struct allocation *a = allocation_of(address, bytes);
    if (!a)
        die("%zu bytes lie outside the card's memory and the pinned memory", bytes);
    return a->start + (address - (uintptr_t)a->start);
}

CUresult cuMemAllocHost(void **memory, size_t bytes) {
    LOCK();
    struct allocation *unused = allocation_of(0, 0);
    if (!unused || posix_memalign(memory, 256, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *unused = (struct allocation){memset(*memory, 0xff, bytes), bytes};
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    if (!current)
        die("memory is freed with no context current");
    LOCK();
    finish_all();
    *allocation_of((uintptr_t)memory, 1) = (struct allocation){0};
    free(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    void *memory = NULL;
    const CUresult result = cuMemAllocHost(&memory, bytes);
    *address = (uintptr_t)memory;
    return result;
}

CUresult cuMemFree(CUdeviceptr address) {
    return cuMemFreeHost((void *)(uintptr_t)address); // NOLINT(performance-no-int-to-ptr)
}

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
    cuDeviceTotalMem(total, current->device);
    *unused = *total;
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    LOCK();
    return value ? CUDA_ERROR_INVALID_VALUE : give(stream, &(work){.to = checked(to, bytes), .bytes = bytes});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    LOCK();
    return give(stream,
                &(work){.to = checked(to, bytes), .from = checked((uintptr_t)from, bytes), .bytes = bytes});
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType kind, cuuint32_t rank, void *values,
                                const cuuint64_t *size, const cuuint64_t *pitch, const cuuint32_t *box,
                                const cuuint32_t *strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
    (void)promotion;
    if (kind != CU_TENSOR_MAP_DATA_TYPE_FLOAT32 || rank != 2 || strides[0] * strides[1] != 1 || interleave ||
        swizzle || fill || (uintptr_t)map % 64 ||
        ((uintptr_t)values | pitch[0] | box[0] * sizeof(float)) % 16 || FV_MAX(box[0], box[1]) > 256 ||
        !size[0] || !size[1])
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(map, &(tensor_map){values, size[0], size[1], pitch[0], box[0], box[1]}, sizeof(tensor_map));
    return CUDA_SUCCESS;
}

/* ---- Kernels ---- */

struct CUmod_st {
    char *ptx;
    kernel *kernels;
};

static char *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END))
        die("cannot read %s", path);
    *bytes = (size_t)ftell(file);
    char *text = allocate(*bytes + 1);
    if (fseek(file, 0, SEEK_SET) || fread(text, 1, *bytes, file) != *bytes || fclose(file))
        die("cannot read %s", path);
    return text;
}

/* A fatbin's first 16 bytes hold its length. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    glob_t found;
    glob(FOVEA_CUDA_IMAGES "/*.fatbin", 0, NULL, &found);
    *module = allocate(sizeof **module);
    for (size_t i = 0, bytes; i < found.gl_pathc && !(*module)->ptx; i++) {
        char *fatbin = read_file(found.gl_pathv[i], &bytes);
        memcpy(strrchr(found.gl_pathv[i], '.'), ".ptx", sizeof ".ptx");
        if (memcmp(fatbin, image, 16) == 0 && memcmp(fatbin, image, bytes) == 0)
            (*module)->ptx = read_file(found.gl_pathv[i], &(size_t){0});
        free(fatbin);
    }
    globfree(&found);
    if (!(*module)->ptx)
        die("the kernels are none of those in " FOVEA_CUDA_IMAGES);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    for (kernel *k = module->kernels, *next; k; k = next) {
        next = k->next;
        free_kernel(k);
    }
    free(module->ptx);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    kernel **k = &module->kernels;
    while (*k && strcmp((*k)->name, name) != 0)
        k = &(*k)->next;
    if (!*k && (*k = parse_kernel(module->ptx, name)))
        (*k)->most_dynamic_bytes = DEFAULT_SHARED_BYTES - (*k)->static_bytes;
    *function = (CUfunction)*k;
    return *k ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    kernel *k = (kernel *)function;
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        k->static_bytes + value > attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))
        return CUDA_ERROR_INVALID_VALUE;
    k->most_dynamic_bytes = value;
    return CUDA_SUCCESS;
}

/* As if shared memory alone set the limit. */
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_bytes) {
    const kernel *k = (const kernel *)function;
    *blocks = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) /
              FV_MAX(k->static_bytes + (int)dynamic_bytes, KIB);
    return threads > k->most_threads ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult describe(const CUDA_KERNEL_NODE_PARAMS *given, launch *made) {
    const kernel *k = (const kernel *)given->func;
    if (!k || given->extra || !given->gridDimX || !given->gridDimY || given->gridDimY > UINT16_MAX ||
        !given->blockDimX || given->blockDimX % LANES || (int)given->blockDimX > k->most_threads ||
        (int)given->sharedMemBytes > k->most_dynamic_bytes ||
        (size_t)k->parameter_bytes > sizeof made->parameters)
        return CUDA_ERROR_INVALID_VALUE;
    *made = (launch){.kernel = k,
                     .blocks_x = given->gridDimX,
                     .blocks_y = given->gridDimY,
                     .threads = given->blockDimX,
                     .dynamic_bytes = given->sharedMemBytes,
                     .multiprocessors = (unsigned)attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
    memcpy(made->parameters, given->kernelParams[0], (size_t)k->parameter_bytes);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    const CUDA_KERNEL_NODE_PARAMS given = {.func = function,
                                           .gridDimX = config->gridDimX,
                                           .gridDimY = config->gridDimY,
                                           .blockDimX = config->blockDimX,
                                           .sharedMemBytes = config->sharedMemBytes,
                                           .kernelParams = parameters,
                                           .extra = extra};
    work made = {0};
    const CUresult result = describe(&given, &made.launch);
    LOCK();
    return result == CUDA_SUCCESS ? give(config->hStream, &made) : result;
}

/* ---- Graphs. Only a chain is allowed, since any other shape would let kernels race. ---- */

struct CUgraphNode_st {
    launch launch;
    CUgraphNode after, next;
};

struct CUgraph_st {
    CUgraphNode first, last;
    int users;
};

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    (void)flags;
    *graph = allocate(sizeof **graph);
    (*graph)->users = 1;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    if (--graph->users > 0)
        return CUDA_SUCCESS;
    for (CUgraphNode node = graph->first, next; node; node = next) {
        next = node->next;
        free(node);
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *given) {
    if (!(*node = aligned_alloc(_Alignof(struct CUgraphNode_st), sizeof **node)))
        die("out of memory");
    **node = (struct CUgraphNode_st){.after = count ? *after : NULL};
    graph->last = *(graph->first ? &graph->last->next : &graph->first) = *node;
    return describe(given, &(*node)->launch);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
#if CUDA_VERSION >= 13000
                                __attribute__((unused)) const CUgraphEdgeData *kinds,
#endif
                                size_t count) {
    (void)graph;
    for (size_t i = 0; i < count; i++)
        to[i]->after = from[i];
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *replay, CUgraph graph, unsigned long long flags) {
    (void)flags;
    for (CUgraphNode node = graph->first; node->next; node = node->next)
        if (node->next->after != node)
            die("%s does not wait for the kernel before it", node->next->launch.kernel->name);
    graph->users++;
    *replay = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec replay) {
    return cuGraphDestroy((CUgraph)replay);
}

/* With EMULATOR_GRAPHS it says so. */
CUresult cuGraphLaunch(CUgraphExec replay, CUstream stream) {
    if (getenv("EMULATOR_GRAPHS"))
        fputs("CUDA emulator: a graph\n", stderr);
    LOCK();
    for (CUgraphNode node = ((CUgraph)replay)->first; node; node = node->next)
        give(stream, &(work){.launch = node->launch});
    return CUDA_SUCCESS;
}
