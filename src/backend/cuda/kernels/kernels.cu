// Every kernel, by the name that the host asks for. It is compiled once for each tier.
#include "mma.cuh"
#include "norms.cuh"
#include "plain.cuh"
#include "rows.cuh"

#define ARGUMENTS(kind) const __grid_constant__ fv_cuda_##kind a

// clang-format off
KERNEL(FV_CUDA_ROW_THREADS) gather(ARGUMENTS(gather)) { gather_rows(a); }
KERNEL(FV_CUDA_THREADS) pool(ARGUMENTS(pool)) { pool_rows(a); }
KERNEL(FV_CUDA_THREADS) map(ARGUMENTS(map)) { map_rows(a); }
KERNEL(FV_CUDA_ROW_THREADS) probe(ARGUMENTS(map)) { probe_rows(a); }
KERNEL(FV_CUDA_ROW_THREADS) norm_quick(ARGUMENTS(norm)) { normalise<half, true, true>(a); }
KERNEL(FV_CUDA_ROW_THREADS) norm_rich(ARGUMENTS(norm)) { normalise<half, true, false>(a); }
KERNEL(FV_CUDA_ROW_THREADS) norm_twice(ARGUMENTS(two_norms)) { normalise_twice(a); }
KERNEL(FV_CUDA_THREADS) heads_quick(ARGUMENTS(heads)) { split_heads<half, true>(a); }
KERNEL(FV_CUDA_THREADS) deliver(ARGUMENTS(delivery)) { deliver_result(a); }

#define PLAIN_LINEAR(epilogue, Value) \
    KERNEL(FV_CUDA_THREADS) linear_plain_##epilogue##_##Value(ARGUMENTS(linear)) { \
        multiply_plain<Value, to_##epilogue<Value, false>>(a); \
    }
#define FOR_VALUE(Value) \
    KERNEL(FV_CUDA_ROW_THREADS) patches_##Value(ARGUMENTS(patches)) { cut_patches<Value>(a); } \
    KERNEL(FV_CUDA_ROW_THREADS) norm_any_##Value(ARGUMENTS(norm)) { normalise<Value, false, false>(a); } \
    KERNEL(FV_CUDA_THREADS) heads_any_##Value(ARGUMENTS(heads)) { split_heads<Value, false>(a); } \
    KERNEL(FV_CUDA_THREADS) attention_small_##Value(ARGUMENTS(attention)) { \
        attend_plain<Value, 4, FV_CUDA_PLAIN_SMALL_HEAD / 16>(a); \
    } \
    KERNEL(FV_CUDA_THREADS) attention_large_##Value(ARGUMENTS(attention)) { attend_plain<Value, FV_CUDA_PLAIN_LARGE_LANES, 4>(a); }
FOR_VALUE(half)
FOR_VALUE(float)
PLAIN_LINEAR(floats, half)
FV_CUDA_EPILOGUES(PLAIN_LINEAR, clamped, float)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "hopper_attention.cuh"
#include "hopper_linear.cuh"

#define LINEAR(epilogue, groups, blocks, columns) \
    KERNEL((groups + 1) * GROUP_THREADS, 1) linear_##epilogue##_##groups##_##blocks##_##columns(ARGUMENTS(linear)) { \
        HopperProduct<to_##epilogue<half, true>, groups, blocks, columns>{a}.run(); \
    }
// Only here is the activation a large enough part of the time to need a cubic curve of its own.
#define TILE(...) FV_CUDA_EPILOGUES(LINEAR, gated, __VA_ARGS__) LINEAR(cubic, __VA_ARGS__)
FV_CUDA_HOPPER_TILES(TILE)
#define CLAMPED_TILE(...) LINEAR(clamped, __VA_ARGS__)
FV_CUDA_CLAMPED_TILES(CLAMPED_TILE)

#define NORM_TILE(groups, blocks, columns, granule) \
    KERNEL((groups + 1) * GROUP_THREADS, 1) linear_norm##granule##_##groups##_##blocks##_##columns(ARGUMENTS(linear)) { \
        HopperProduct<to_floats_and_norm<granule>, groups, blocks, columns>{a}.run(); \
    }
FV_CUDA_NORM_TILES(NORM_TILE)

#define ATTENTION_BY(size, groups) \
    KERNEL((groups + 1) * GROUP_THREADS, 1) attention_##size##_##groups(ARGUMENTS(attention)) { \
        HopperAttention<size / CORE, groups>{a}.run(); \
    }
#define ANY_HEAD(size) ATTENTION_BY(size, 1) ATTENTION_BY(size, 2)
#define NARROW_HEAD(size) ATTENTION_BY(size, 3)
#elif defined(__CUDA_ARCH__)
#define LINEAR(epilogue, sums, rows, columns, across, short_runs) \
    KERNEL(MMA_THREADS, rows == 64 ? 3 : 2) linear_##epilogue##_##sums##_##rows##_##columns(ARGUMENTS(linear)) { \
        multiply_mma<to_##epilogue<half, true>, rows, columns, across, short_runs>(a); \
    }
#define TILE(...) FV_CUDA_EPILOGUES(LINEAR, clamped, float, __VA_ARGS__, false)
#if __CUDA_ARCH__ >= 800
FV_CUDA_MMA_TILES(TILE)
FV_CUDA_EPILOGUES(LINEAR, clamped, half, 128, 128, 2, true)
#else
TILE(128, 128, 2)
#endif

#define ANY_HEAD(size)
#define NARROW_HEAD(size) \
    KERNEL(MMA_THREADS, 256 / MMA_THREADS) attention_mma_##size##_2(ARGUMENTS(attention)) { \
        attend_mma<size / CORE, 2 * FV_CUDA_GROUP_ROWS, MMA_THREADS>(a); \
    }
#endif

#define FOR_HEAD(size) \
    ANY_HEAD(size) \
    KERNEL(FV_CUDA_WINDOW_THREADS, size > 96 ? 2 : 3) attention_mma_##size##_1(ARGUMENTS(attention)) { \
        attend_mma<size / CORE, FV_CUDA_GROUP_ROWS, FV_CUDA_WINDOW_THREADS>(a); \
    }
FOR_HEAD(64) NARROW_HEAD(64)
FOR_HEAD(72) NARROW_HEAD(72)
FOR_HEAD(80) NARROW_HEAD(80)
FOR_HEAD(96)
FOR_HEAD(128)
    // clang-format on
