/* The plan is where families and backends meet. It is a list of coarse steps over numbered buffers. A family
 * writes it once for a model, and writes a job (job.h) for each grid of patches. A backend runs the steps in
 * order, and knows nothing else about the model.
 *
 * Each step reads at most one buffer and writes one. Every buffer is written before it is read, and several
 * steps may write the same FLOAT buffer. A row of one segment never depends on the rows of another.
 * tests/kernels/reference.c defines each step by plain loops. */
#ifndef FV_PLAN_PLAN_H
#define FV_PLAN_PLAN_H

#include <math.h>
#include <stdbool.h>

#include "plan/matrix.h"

/* How many rows a buffer has depends on the picture. So a buffer names a space, and the job gives the number
 * of rows in each space. */
typedef enum fv_space {
    FV_SPACE_PATCHES, /* squares of pixels, and leading rows such as a class token */
    FV_SPACE_CELLS,   /* a fixed number of neighbouring patches, which become one token */
    FV_SPACE_MERGED,  /* likewise, in a tower whose later blocks run on fewer rows */
    FV_SPACE_MAPPED,  /* what job.map makes, in no fixed ratio to the patches */
    FV_SPACE_COUNT
} fv_space;

typedef enum fv_buffer_kind {
    FV_BUFFER_FLOAT,   /* dense float32, [rows, width] */
    FV_BUFFER_OPERAND, /* the input of a linear step, in the backend's own precision and layout */
    FV_BUFFER_HEADS /* the input of attention, also in the backend's own form; 3 * heads * head_size wide */
} fv_buffer_kind;

typedef struct fv_buffer {
    fv_buffer_kind kind;
    fv_space space;
    int width;
    /* For FV_BUFFER_HEADS only. All heads of a plan have one size. */
    int head_size;
    bool windowed; /* attention keeps within job.windows, not job.segments */
} fv_buffer;

/* The lists of segments that attention may keep within. */
typedef enum fv_scope { FV_SCOPE_SEGMENTS, FV_SCOPE_WINDOWS, FV_SCOPE_MERGED, FV_SCOPE_COUNT } fv_scope;

static inline fv_scope fv_scope_of(const fv_buffer *heads) {
    if (heads->windowed)
        return FV_SCOPE_WINDOWS;
    return heads->space == FV_SPACE_MERGED ? FV_SCOPE_MERGED : FV_SCOPE_SEGMENTS;
}

#define FV_NO_BUFFER (-1)
#define FV_MAX_HEAD_SIZE 256

typedef enum fv_activation {
    FV_ACTIVATION_NONE,
    FV_ACTIVATION_GELU_ERF,
    FV_ACTIVATION_GELU_TANH,
    FV_ACTIVATION_GELU_QUICK,
    FV_ACTIVATION_SILU
} fv_activation;

/* Holds values from `low` to `high`, either of which may be infinite. A zeroed one changes nothing. */
typedef struct fv_clamp {
    bool on;
    float low, high;
} fv_clamp;

static inline float fv_clamp_low(fv_clamp clamp) {
    return clamp.on ? clamp.low : -INFINITY;
}

static inline float fv_clamp_high(fv_clamp clamp) {
    return clamp.on ? clamp.high : INFINITY;
}

/* Cuts patches from the canvas into an OPERAND or FLOAT. Row r is the square at job.patches[r], ordered by
 * channel, then y, then x. Each value is the pixel's byte minus FV_PIXEL_CENTRE, which every 16-bit float
 * holds exactly. Normalised pixels would lose shades in bf16, so families fold the normalisation into the
 * weights. */
#define FV_PIXEL_CENTRE 128

typedef struct fv_patches_step {
    int size;
    /* Each value is the second frame's byte minus the first's, which is exact too. So a pair of frames is its
     * first frame as a still picture, plus a product that still pictures skip. */
    bool difference;
} fv_patches_step;

/* Writes FLOAT rows from a constant table, such as position embeddings. Each is a weighted sum of the table
 * rows that job.taps names, with weights from -1 to 1. With no taps it is zeros. */
typedef struct fv_gather_step {
    float *table; /* [table_rows, width] */
    int table_rows;
    int taps; /* for each output row */
} fv_gather_step;

/* What becomes of the values that a FLOAT output already holds. */
typedef enum fv_combine { FV_COMBINE_REPLACE, FV_COMBINE_ADD, FV_COMBINE_MULTIPLY } fv_combine;

/* The row step, from FLOAT to OPERAND or to another FLOAT. For each `span` values x it computes
 *
 *     clamp(activation(normalise(input_clamp(x)) * gain + bias))
 *
 * The output may be wider than the input and have fewer rows: it then holds the same values in the same
 * order. */
typedef struct fv_norm_step {
    int span;
    float epsilon;
    const float *gain, *bias; /* [span] */
    bool rms;                 /* the mean is not subtracted */
    bool affine_only;         /* nothing is normalised */
    fv_clamp input_clamp, clamp;
    fv_activation activation;
    fv_combine combine;
} fv_norm_step;

/* A layer norm or an RMS norm, and no more. */
static inline bool fv_norm_is_plain(const fv_norm_step *norm) {
    return !norm->affine_only && !norm->input_clamp.on && !norm->clamp.on &&
           norm->activation == FV_ACTIVATION_NONE && norm->combine == FV_COMBINE_REPLACE;
}

/* Averages groups of `count` neighbouring FLOAT rows into FLOAT rows. */
typedef struct fv_pool_step {
    int count;
} fv_pool_step;

/* Selects, reorders and inserts FLOAT rows. Output row r is input row job.map[r].first_row, or `constant`
 * where job.map[r].rows is 0. A plan has at most one map or probe step. */
typedef struct fv_map_step {
    const float *constant; /* [width]; NULL stands for zeros */
} fv_map_step;

/* Attention of one learned query, from FLOAT to FLOAT. An input row holds all keys and then all values, so it
 * is twice as wide as an output row. Each head of output row r is softmax(query * transpose(k)) * v over the
 * rows of job.map[r], of which there is at least one. The query includes any scale. */
typedef struct fv_probe_step {
    const float *query; /* [width] */
    int head_size;
} fv_probe_step;

/* From FLOAT, which holds all queries, then all keys, then all values, to HEADS. Each head x of a part
 * becomes rope(normalise(clamp(x)) * gain), with an RMS norm. A linear step does the rest of this itself. */
typedef struct fv_heads_step {
    struct fv_heads_part {
        fv_clamp clamp;
        bool normalises;
        const float *gain; /* [head_size] */
    } parts[3];
    float epsilon;
    bool rotary; /* as in a linear step */
} fv_heads_step;

/* Computes y = x * transpose(weights) + bias from an OPERAND. The kind of the output decides which epilogue
 * follows; the members for the other kinds stay zero. */
typedef struct fv_linear_step {
    fv_matrix weights;
    const float *bias; /* [weights.rows] */
    /* To OPERAND: activation(y), or when gated activation(first half of y) * (second half of y). */
    fv_activation activation;
    bool gated;
    /* Only when gated: of the first half before its activation, of the second half, and of their product. */
    fv_clamp gate_clamp, value_clamp, clamp;
    /* To FLOAT: y * scale is stored in the columns from first_column on, or with `accumulate` added to them.
     */
    const float *scale; /* [weights.rows] or NULL */
    bool accumulate;
    int first_column;
    /* To HEADS: y holds all queries, then all keys, then all values. With `rotary`, RoPE rotates the queries
     * and keys by the angles in job.rotary. */
    bool rotary;
} fv_linear_step;

static inline bool fv_linear_clamps(const fv_linear_step *linear) {
    return linear->gate_clamp.on || linear->value_clamp.on || linear->clamp.on;
}

/* From HEADS to OPERAND: clamp(softmax(q * transpose(k) / sqrt(head_size)) * v), within the input's scope. A
 * family that wants another scale folds it into the queries. */
typedef struct fv_attention_step {
    fv_clamp clamp;
} fv_attention_step;

typedef enum fv_step_kind {
    FV_STEP_PATCHES,
    FV_STEP_GATHER,
    FV_STEP_NORM,
    FV_STEP_POOL,
    FV_STEP_LINEAR,
    FV_STEP_ATTENTION,
    FV_STEP_HEADS,
    FV_STEP_MAP,
    FV_STEP_PROBE
} fv_step_kind;

typedef struct fv_step {
    const char *label; /* steps with one label are timed together */
    fv_step_kind kind;
    int input, output; /* indexes of buffers; patches and gather have the input FV_NO_BUFFER */
    bool for_pairs;    /* it is skipped unless the job has two frames */
    union {
        fv_patches_step patches;
        fv_gather_step gather;
        fv_norm_step norm;
        fv_pool_step pool;
        fv_linear_step linear;
        fv_attention_step attention;
        fv_heads_step heads;
        fv_map_step map;
        fv_probe_step probe;
    };
} fv_step;

/* Whether it reads job.rotary. */
static inline bool fv_step_rotates(const fv_step *step) {
    return (step->kind == FV_STEP_LINEAR && step->linear.rotary) ||
           (step->kind == FV_STEP_HEADS && step->heads.rotary);
}

/* Whether it reads job.map. */
static inline bool fv_step_maps(const fv_step *step) {
    return step->kind == FV_STEP_MAP || step->kind == FV_STEP_PROBE;
}

typedef struct fv_plan {
    fv_step *steps;
    fv_buffer *buffers;
    void **constants; /* what the steps point at */
    int step_count, buffer_count, constant_count;
    int result; /* a FLOAT buffer */
    /* No job is larger. A device takes its memory from these before the first picture. */
    int max_rows[FV_SPACE_COUNT];
    size_t max_canvas_pixels; /* of all frames together */
} fv_plan;

/* These return FV_NO_BUFFER, false and NULL when memory runs out. */
int fv_plan_add_buffer(fv_plan *plan, fv_buffer buffer);
bool fv_plan_add_step(fv_plan *plan, const fv_step *step);
float *fv_plan_add_constant(fv_plan *plan, size_t count); /* zeroed */
int *fv_plan_add_indexes(fv_plan *plan, size_t count);
/* Step `index` is linear, and the next makes an operand by a plain norm over the whole rows that it wrote.
 * A backend may do both in one kernel. */
bool fv_plan_norm_follows(const fv_plan *plan, int index);
/* Likewise where step `index` is a norm itself, and the next is any norm into an operand. */
bool fv_plan_norms_twice(const fv_plan *plan, int index);
/* 2 if a step is for pairs, and otherwise 1. */
int fv_plan_frames(const fv_plan *plan);
void fv_plan_free(fv_plan *plan);

#endif
