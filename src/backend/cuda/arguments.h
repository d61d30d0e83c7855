/* What the host and the kernels agree on. It is both C and CUDA C++.
 *
 * Operands, heads and weights are made of core matrices ("cores"): 8 rows by 8 columns, contiguous, which is
 * what wgmma and ldmatrix read without bank conflicts and what a warp writes at once.
 *
 *     operands, weights   [slab of 64 columns, row / 8, chunk, row % 8, 8]
 *     heads               [head, row / 8, chunk, row % 8, 8]
 *
 * In heads and in what they are made from, the rows that fill up the last core hold finite values, since
 * attention reads whole cores.
 *
 * So a tile of any height is one contiguous piece, and no picture size needs a tensor map of its own.
 */
#ifndef FV_CUDA_ARGUMENTS_H
#define FV_CUDA_ARGUMENTS_H

#include <stdalign.h>
#include <stdint.h>

#define FV_CUDA_CORE 8
#define FV_CUDA_SLAB 64
#define FV_CUDA_THREADS 256      /* in a block, but for the next and on Hopper */
#define FV_CUDA_ROW_THREADS 1024 /* at most, for steps that work row by row */
/* Within 16 rows, weights are ordered so that a thread's sums are four neighbouring columns. */
#define FV_CUDA_SHUFFLED(row) ((row) / 16 * 16 + (row) % 4 / 2 * 8 + (row) % 16 / 4 * 2 + (row) % 2)

/* A pointer to the kernels: given __cvta_global_to_generic of a number, nvcc 13.0 may never finish. */
#ifdef __CUDACC__
typedef unsigned char *fv_cuda_address;
#else
typedef uint64_t fv_cuda_address;
#endif

typedef struct fv_cuda_buffers {
    fv_cuda_address input, output, constants;
    uint32_t rows, padded_rows; /* the latter a multiple of FV_CUDA_CORE */
    uint32_t columns;           /* that are written in a row, with padding */
} fv_cuda_buffers;

/* Either may be infinite. */
typedef struct fv_cuda_range {
    float low, high;
} fv_cuda_range;

/* half_factor * x * (1 + tanh(x * (c0 + c1 * x^2 + c2 * x^4) + c3)) */
typedef struct fv_cuda_activation {
    float half_factor, curve[4];
    uint32_t kind;
} fv_cuda_activation;

typedef struct fv_cuda_patches {
    fv_cuda_buffers on;
    fv_cuda_address corners, second_frame; /* the latter only for a difference */
    uint32_t size, canvas_width, to_floats;
} fv_cuda_patches;

typedef struct fv_cuda_gather {
    fv_cuda_buffers on;
    fv_cuda_address taps;
    uint32_t tap_count;
} fv_cuda_gather;

typedef struct fv_cuda_norm {
    fv_cuda_buffers on;
    uint32_t span, to_floats, rms;
    float epsilon;
    /* The quick kernel ignores the rest. */
    uint32_t affine_only, adds, multiplies;
    float output_scale;
    fv_cuda_range input_clamp, clamp;
    fv_cuda_activation activation;
} fv_cuda_norm;

/* A norm into floats, and the norm of those floats that follows it. */
typedef struct fv_cuda_two_norms {
    fv_cuda_norm first, second;
} fv_cuda_two_norms;

typedef struct fv_cuda_pool {
    fv_cuda_buffers on;
    uint32_t count;
} fv_cuda_pool;

/* For a map and for a probe. */
typedef struct fv_cuda_map {
    fv_cuda_buffers on;
    fv_cuda_address map;
    uint32_t head_size;
} fv_cuda_map;

#define FV_CUDA_LARGEST_HEAD 256

typedef struct fv_cuda_heads {
    fv_cuda_buffers on;
    fv_cuda_address rotary; /* or none */
    uint32_t heads, head_size;
    uint32_t normalised_parts; /* a bit each for queries, keys and values */
    float epsilon;
    fv_cuda_range clamps[3];
} fv_cuda_heads;

/* The quick kernel keeps a head of whole chunks in registers, up to this size. */
#define FV_CUDA_LARGEST_KEPT_HEAD 128

/* The quick norm keeps this many columns in each warp's registers. */
#define FV_CUDA_NORM_WARP_COLUMNS 64

/* The norm that a product on Hopper does itself, over the rows that it has just written. */
typedef struct fv_cuda_fused_norm {
    fv_cuda_address output, constants, moments;
    uint32_t tag; /* 1 to FV_CUDA_MOST_FUSED_NORMS, and no other step's; 0 without such a norm */
    uint32_t rms;
    float epsilon, per_width;
} fv_cuda_fused_norm;

/* A stage of the residual, for a tile of this size. Spare columns keep a warp's reads free of bank conflicts.
 */
#define FV_CUDA_RESIDUAL_COLUMNS(columns) ((columns) < 256 ? (columns) | 16 : (columns))
#define FV_CUDA_RESIDUAL_ROWS(rows, columns)                                                                 \
    (2 * FV_CUDA_RESIDUAL_COLUMNS(columns) <= (rows) + (columns) ? 64 : 32)
#define FV_CUDA_MOST_FUSED_NORMS 255
#define FV_CUDA_WIDEST_FUSED_NORM 1280

typedef struct fv_cuda_linear {
    fv_cuda_buffers on;
    fv_cuda_fused_norm norm;
    fv_cuda_address weights, rotary;
    uint32_t slabs, weight_rows, column_tiles, tiles;
    uint32_t width, accumulate; /* to floats; `output` includes the first column */
    uint32_t head_size, per_head_size,
        rope_columns;              /* to heads, with padding; the second is 2^32 / the first */
    fv_cuda_activation activation; /* to an operand; it includes the output's scale, and so does `clamp` */
    fv_cuda_range gate_clamp, value_clamp, clamp;
    uint32_t input_rows,
        normed_rows; /* with padding; more than the step's own where it takes a slice of them */
    alignas(
        64) uint64_t residual[16]; /* on Hopper, with `accumulate`: a CUtensorMap whose box is one stage */
} fv_cuda_linear;

typedef struct fv_cuda_attention {
    fv_cuda_buffers on;
    fv_cuda_address tiles, zeros;
    uint32_t tile_count, heads, head_chunks;
    fv_cuda_range clamp; /* of the results, times their scale */
} fv_cuda_attention;

/* Copies the result to the host, and sets `*not_finite` there if it is not. Clears the moments of
 * fused norms, since the next pass uses the same tags. */
typedef struct fv_cuda_delivery {
    fv_cuda_address from, to, not_finite, moments;
    uint32_t count, moment_quads;
} fv_cuda_delivery;

/* What follows a product. Only wgmma is quick enough to need a gate without clamps. */
#define FV_CUDA_EPILOGUES(X, gate, ...)                                                                      \
    X(floats, __VA_ARGS__) X(operand, __VA_ARGS__) X(gate, __VA_ARGS__) X(heads, __VA_ARGS__)

/* ---- Plain kernels: float32 operands, and shapes that the others do not take ---- */

#define FV_CUDA_PLAIN_TILE 64 /* a product's rows and columns, and attention's queries */
#define FV_CUDA_PLAIN_SMALL_HEAD 96
#define FV_CUDA_PLAIN_LARGE_LANES 16 /* threads for each query of a larger head, in place of 4 */

/* ---- mma.sync ---- */

/* A product's tiles: rows, columns, and the warps that lie across them. Turing and float16 sums have the
 * first, and the last is the smallest. */
#define FV_CUDA_MMA_TILES(X) X(128, 128, 2) X(128, 112, 1) X(64, 128, 2)
/* The products that one float16 sum takes. */
#define FV_CUDA_RUN_DEPTH 32
/* Attention takes one group of 64 queries or two. Windows take one, and mma.sync, on every tier. */
#define FV_CUDA_WINDOW_THREADS 128
/* Fewer warps with larger tiles read less shared memory. Turing needs more, to hide its synchronous copies.
 */
#define FV_CUDA_TURING_THREADS 256
#define FV_CUDA_AMPERE_THREADS 128

/* ---- Hopper ---- */

#define FV_CUDA_GROUP_THREADS 128
#define FV_CUDA_GROUP_ROWS 64
#define FV_CUDA_HOPPER_SHARED_BYTES (227 * 1024)
/* Attention has a kernel for each number of warpgroups up to this. All give the same bytes. */
#define FV_CUDA_ATTENTION_GROUPS 3
/* A larger head leaves registers for one group less, also with mma.sync. */
#define FV_CUDA_NARROW_HEAD 80

/* A product's tiles: warpgroups, blocks of 64 rows in each, and columns. */
// clang-format off
#define FV_CUDA_HOPPER_TILES(X) \
    X(1, 1, 48) X(1, 1, 80) X(1, 1, 112) X(2, 1, 96) X(2, 1, 128) X(2, 1, 160) X(2, 1, 224) X(2, 1, 256) \
    X(3, 1, 128) X(3, 1, 144) X(3, 1, 192) X(2, 2, 144) X(2, 2, 176)
/* Likewise for a gate with clamps. */
#define FV_CUDA_CLAMPED_TILES(X) X(1, 1, 112) X(2, 1, 128) X(2, 1, 256) X(3, 1, 192)
/* Likewise with a fused norm, and then the columns over which moments are taken. */
#define FV_CUDA_NORM_TILES(X) \
    X(1, 1, 48, 48) X(1, 1, 96, 48) X(2, 1, 96, 48) X(3, 1, 144, 48) X(2, 2, 144, 48) \
    X(1, 1, 64, 32) X(1, 1, 96, 32) X(2, 1, 96, 32) X(2, 1, 128, 32) X(3, 1, 160, 32) X(2, 1, 256, 32)
// clang-format on

#endif
