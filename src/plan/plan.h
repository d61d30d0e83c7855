/* The plan: where families and backends meet. A family writes it once for a model, and a job for each grid.
 * A backend runs it and knows nothing else about the model. */
#ifndef FV_PLAN_PLAN_H
#define FV_PLAN_PLAN_H

#include <stdbool.h>

#include "plan/matrix.h"

/* A buffer's row count depends on the picture, so it names a space, and the job gives each space's rows. */
typedef enum fv_space { FV_SPACE_PATCHES, FV_SPACE_CELLS, FV_SPACE_COUNT } fv_space;

typedef enum fv_buffer_kind {
    FV_BUFFER_FLOAT,   /* float32 [rows, width], dense */
    FV_BUFFER_OPERAND, /* the input of a linear step; precision and layout are the backend's */
    FV_BUFFER_HEADS    /* queries, keys and values for attention; likewise. width = 3 * heads * head_size */
} fv_buffer_kind;

typedef struct fv_buffer {
    fv_buffer_kind kind;
    fv_space space;
    int width;
    int head_size; /* FV_BUFFER_HEADS only */
    bool windowed; /* likewise: attention over it keeps within job.windows */
} fv_buffer;

#define FV_NO_BUFFER (-1)
#define FV_MAX_HEAD_SIZE 256

/* Canvas to OPERAND. Row r is the square at job.patches[r], ordered by channel, then y, then x. A value is
 * its byte less FV_PIXEL_CENTRE, which every 16-bit float holds exactly. Real towers tell apart shades that
 * bf16 would merge once normalised, so families fold the normalisation into the weights. */
#define FV_PIXEL_CENTRE 128

typedef struct fv_patches_step {
    int size;
} fv_patches_step;

/* A constant table to FLOAT: each output row is a weighted sum of table rows, given by job.taps. */
typedef struct fv_gather_step {
    float *table; /* [table_rows, width] */
    int table_rows;
    int taps; /* for each output row */
} fv_gather_step;

/* FLOAT to OPERAND or FLOAT: layer norm over each run of `span` values. The output may join several input
 * rows into one; it holds the same values in the same order. */
typedef struct fv_norm_step {
    int span;
    float epsilon;
    const float *gain, *bias; /* [span] */
    bool rms;                 /* the mean is not taken off */
} fv_norm_step;

/* FLOAT to FLOAT cells: row r is the mean of the `count` input rows from count * r on, or with `reorders`
 * from count * job.order[r] on. */
typedef struct fv_pool_step {
    int count;
    bool reorders;
} fv_pool_step;

typedef enum fv_activation {
    FV_ACTIVATION_NONE,
    FV_ACTIVATION_GELU_ERF,
    FV_ACTIVATION_GELU_TANH,
    FV_ACTIVATION_GELU_QUICK,
    FV_ACTIVATION_SILU
} fv_activation;

/* OPERAND to any kind: y = x * weights' + bias, and then what the output's kind allows. */
typedef struct fv_linear_step {
    fv_matrix weights;
    const float *bias; /* [weights.rows] */
    /* To OPERAND. When gated, the output is activation(first half of y) * second half. */
    fv_activation activation;
    bool gated;
    /* To FLOAT: out[:, first_column...] (+)= y * scale */
    const float *scale; /* [weights.rows] or NULL */
    bool accumulate;
    int first_column;
    /* To HEADS: y is all queries, all keys, all values. Rotary turns queries and keys by job.rotary. */
    bool rotary;
} fv_linear_step;

typedef enum fv_step_kind {
    FV_STEP_PATCHES,
    FV_STEP_GATHER,
    FV_STEP_NORM,
    FV_STEP_POOL,
    FV_STEP_LINEAR,
    FV_STEP_ATTENTION /* HEADS to OPERAND: softmax(q k' / sqrt(head_size)) v inside each segment or window */
} fv_step_kind;

typedef struct fv_step {
    fv_step_kind kind;
    const char *label; /* steps with one label are timed together */
    int input, output; /* indexes of buffers */
    union {
        fv_patches_step patches;
        fv_gather_step gather;
        fv_norm_step norm;
        fv_pool_step pool;
        fv_linear_step linear;
    };
} fv_step;

typedef struct fv_plan {
    fv_step *steps;
    fv_buffer *buffers;
    float **constants; /* what the steps point at */
    int step_count, buffer_count, constant_count;
    int result; /* a FLOAT buffer */
    /* No job is larger. A device takes its memory from these before the first picture. */
    int max_rows[FV_SPACE_COUNT];
    size_t max_canvas_pixels;
} fv_plan;

/* These return FV_NO_BUFFER, false and NULL when memory runs out. */
int fv_plan_add_buffer(fv_plan *plan, fv_buffer buffer);
bool fv_plan_add_step(fv_plan *plan, const fv_step *step);
float *fv_plan_add_constant(fv_plan *plan, size_t count); /* zeroed */
void fv_plan_free(fv_plan *plan);

#endif
