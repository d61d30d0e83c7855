/* What the files of check_kernels share. */
#ifndef FV_TESTS_CHECK_H
#define FV_TESTS_CHECK_H

#include "plan/synthetic.h"

/* One step under test. Where its input or output has a backend's own format, a norm before it and a product
 * with the identity matrix after it connect it to float32. */
typedef struct kernel_case {
    const char *name;
    fv_step_kind kind;
    int depth;      /* the input's width, or a patch's side */
    int columns;    /* the output's width; for attention and a probe, the head size */
    int join;       /* input rows for each output row; 0 means 1 */
    bool then_norm; /* a norm follows, which a backend may fuse with the step */
    bool saturated; /* every output is at its bound, and the product after it adds them all up */
    bool to_operand, rms, windowed, scaled;
    bool to_floats;        /* patches do not become an operand */
    bool pairs;            /* a product of two frames' difference is added; some jobs have only one frame */
    bool merged;           /* attention runs on merged rows */
    bool has_constant;     /* of a map */
    fv_linear_step linear; /* the epilogue */
    fv_norm_step norm;     /* what a norm does besides */
    fv_heads_step heads;   /* if it has an epsilon, such a step makes attention's input */
    fv_clamp clamp;        /* of attention */
    float outlier;         /* in a few input rows */
    float offset;          /* of all the input */
    float gain;            /* of the weights; 0 means 1 */
} kernel_case;

/* ---- cases.c ---- */

/* It ends with a case that has no name. */
extern const kernel_case kernel_cases[];

/* Returns the index of the step under test. */
int build_case(const kernel_case *test, int most_rows, fv_synthetic *built);
/* Returns the canvas, which the caller frees. The same calls give the same jobs. */
uint8_t *build_job(const kernel_case *test, int rows, fv_synthetic *built);
/* One block of the reference tower: 1152 wide, with 16 heads and a feed-forward of 4304. */
void build_block(int rows, fv_synthetic *built);

/* ---- reference.c ---- */

/* The plan's result by the plainest loops, which the caller frees. `faulty` is -1, or a step that is to leave
 * out the last term of its sums. */
float *run_reference(const fv_plan *plan, const fv_job *job, const uint8_t *canvas, int faulty);

#endif
