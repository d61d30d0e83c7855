/* The cases, and the plans and jobs that run them. Sizes leave remainders in every tile of every backend. */
#include <math.h>

#include "../tools/expect.h"
#include "base/arith.h"
#include "check.h"

#define HEADS 2
/* Segments start at multiples of 32 rows, as in a pass of several pictures. Windows start anywhere. */
#define SEGMENT_ROWS 224
#define WINDOW_ROWS 44
/* Narrow inputs share a span, and so a compiled norm. */
#define DEPTH 136
#define CANVAS_SIDE 61
#define CANVAS_BYTES (2 * 3 * CANVAS_SIDE * CANVAS_SIDE) /* of two frames */
#define JUST_BELOW_A_POWER_OF_2 127.9f

#define LINEAR(name, inputs, ...)                                                                            \
    { "linear/" name, FV_STEP_LINEAR, .depth = inputs, .columns = __VA_ARGS__ }
#define ACTIVATION(name, which)                                                                              \
    LINEAR(name, DEPTH, 139, .to_operand = true, .gain = 2, .linear.activation = FV_ACTIVATION_##which)
#define ATTENTION(name, size, ...)                                                                           \
    { "attention/" #size name, FV_STEP_ATTENTION, DEPTH, size, __VA_ARGS__ }
#define CLAMP(low, high)                                                                                     \
    { true, low, high }
#define ROW(name, width, ...)                                                                                \
    { "row/" name, FV_STEP_NORM, .depth = width, __VA_ARGS__ }
/* As Gemma 4 has them. */
#define CLAMPED_HEADS                                                                                        \
    .heads = {.parts = {{CLAMP(-1.5f, 1), true}, {CLAMP(-0.5f, 2), true}, {CLAMP(-1, 1.5f), true}},          \
              .epsilon = 0.1f,                                                                               \
              .rotary = true}

const kernel_case kernel_cases[] = {
    {"patches/14", FV_STEP_PATCHES, .depth = 14},
    {"patches/16", FV_STEP_PATCHES, .depth = 16},
    {"patches/floats", FV_STEP_PATCHES, .depth = 15, .to_floats = true},
    {"patches/pairs", FV_STEP_PATCHES, .depth = 6, .pairs = true},
    {"gather/aligned", FV_STEP_GATHER, .columns = 1152},
    {"gather/odd", FV_STEP_GATHER, .columns = 77},
    {"norm/floats", FV_STEP_NORM, .depth = 1152, .outlier = 3000},
    {"norm/floats odd", FV_STEP_NORM, .depth = 77},
    {"norm/floats rms", FV_STEP_NORM, .depth = 77, .rms = true},
    {"norm/floats wide", FV_STEP_NORM, .depth = 6200},
    {"norm/large mean", FV_STEP_NORM, .depth = 77, .offset = 100},
    {"norm/operand", FV_STEP_NORM, .depth = DEPTH, .to_operand = true},
    {"norm/operand rms", FV_STEP_NORM, .depth = DEPTH, .to_operand = true, .rms = true},
    {"norm/operand joined", FV_STEP_NORM, .depth = 77, .join = 4, .to_operand = true},
    ROW("operand", DEPTH, .to_operand = true, .outlier = 1e6f, .norm.affine_only = true),
    ROW("operand joined", 77, .join = 4, .to_operand = true, .norm.affine_only = true),
    ROW("affine", 77, .norm.affine_only = true),
    ROW("clamped operand", DEPTH, .to_operand = true, .rms = true, .norm.clamp = CLAMP(-1, 0.5f)),
    ROW("gelu", DEPTH, .to_operand = true, .norm.activation = FV_ACTIVATION_GELU_ERF),
    ROW("clamped add", 768, .rms = true, .norm = {.input_clamp = CLAMP(-0.5f, 1), .combine = FV_COMBINE_ADD}),
    ROW("clamped add then norm", 768, .then_norm = true,
        .norm = {.input_clamp = CLAMP(-0.5f, 1), .combine = FV_COMBINE_ADD}),
    ROW("add odd", 77, .norm = {.input_clamp = CLAMP(0.25f, INFINITY), .combine = FV_COMBINE_ADD}),
    ROW("multiply", 77,
        .norm = {.affine_only = true,
                 .activation = FV_ACTIVATION_SILU,
                 .clamp = CLAMP(-INFINITY, 1),
                 .combine = FV_COMBINE_MULTIPLY}),
    {"map/constant", FV_STEP_MAP, .depth = 77, .has_constant = true},
    {"map/zeros", FV_STEP_MAP, .depth = 1152},
    {"probe/7", FV_STEP_PROBE, .columns = 7},
    {"probe/72", FV_STEP_PROBE, .columns = 72},
    {"pool/mean", FV_STEP_POOL, .depth = 77, .join = 4},
    {"pool/nine", FV_STEP_POOL, .depth = 1152, .join = 9},

    LINEAR("store", DEPTH, 280),
    LINEAR("store odd", 77, 277),
    LINEAR("store one", 7, 1),
    LINEAR("store deep", 1153, 40),
    LINEAR("store outliers", 1153, 40, .outlier = 3000),
    LINEAR("store beyond float16", DEPTH, 40, .gain = 1e6f),
    LINEAR("store at a column", DEPTH, 72, .linear.first_column = 48),
    LINEAR("accumulate", DEPTH, 280, .linear.accumulate = true),
    LINEAR("accumulate scaled", 384, 396, .scaled = true, .linear.accumulate = true),
    LINEAR("accumulate odd", DEPTH, 29, .linear = {.accumulate = true, .first_column = 3}),
    LINEAR("accumulate then norm", DEPTH, 768, .then_norm = true, .linear.accumulate = true),
    LINEAR("store then norm", DEPTH, 384, .then_norm = true),
    ACTIVATION("no activation", NONE),
    ACTIVATION("gelu erf", GELU_ERF),
    ACTIVATION("gelu tanh", GELU_TANH),
    ACTIVATION("gelu quick", GELU_QUICK),
    ACTIVATION("silu", SILU),
    LINEAR("gelu beyond float16", DEPTH, 139, .to_operand = true, .gain = 1e6f,
           .linear.activation = FV_ACTIVATION_GELU_TANH),
    LINEAR("largest sums", DEPTH, 192, .to_operand = true, .gain = 1e-6f, .saturated = true),
    LINEAR("gated silu", DEPTH, 139, .to_operand = true,
           .linear = {.activation = FV_ACTIVATION_SILU, .gated = true}),
    LINEAR("gated gelu", DEPTH, 395, .to_operand = true,
           .linear = {.activation = FV_ACTIVATION_GELU_TANH, .gated = true}),
    LINEAR("gated clamped", DEPTH, 139, .to_operand = true,
           .linear = {.activation = FV_ACTIVATION_GELU_TANH,
                      .gated = true,
                      .gate_clamp = CLAMP(-0.5f, 1.5f),
                      .value_clamp = CLAMP(-2, 1),
                      .clamp = CLAMP(-1.5f, 1)}),

    ATTENTION("", 7, .gain = 1),
    ATTENTION(" rope", 20, .linear.rotary = true),
    ATTENTION("", 32, .gain = 1),
    ATTENTION("", 64, .gain = 1),
    ATTENTION(" windows", 64, .windowed = true),
    ATTENTION(" rope", 72, .linear.rotary = true),
    ATTENTION(" windows", 72, .windowed = true),
    ATTENTION(" sharp", 72, .gain = 2.5f),
    ATTENTION(" outliers", 72, .outlier = 3000),
    ATTENTION(" rope", 80, .linear.rotary = true),
    ATTENTION(" rope windows", 80, .windowed = true, .linear.rotary = true),
    ATTENTION("", 95, .gain = 1),
    ATTENTION(" rope", 128, .linear.rotary = true),
    ATTENTION(" merged", 72, .merged = true, .join = 4),
    ATTENTION(" heads", 7, .heads.epsilon = 1e-6f),
    ATTENTION(" heads clamped", 20, CLAMPED_HEADS, .clamp = CLAMP(-0.75f, 0.5f)),
    ATTENTION(" heads clamped", 64, CLAMPED_HEADS, .clamp = CLAMP(-0.75f, 0.5f)),
    ATTENTION(
        " heads", 72,
        .heads = {.parts = {{.normalises = true}, {.normalises = true}}, .epsilon = 1e-6f, .rotary = true}),
    ATTENTION("", 256, .gain = 1),
    {0},
};

static fv_step *last_step(const fv_synthetic *built) {
    EXPECT(!built->out_of_memory);
    return &built->plan.steps[built->plan.step_count - 1];
}

static int add_buffer(fv_synthetic *built, fv_buffer_kind kind, int width, int join) {
    const fv_space space = join > 1 ? FV_SPACE_CELLS : FV_SPACE_PATCHES;
    return fv_synthetic_buffer(built, (fv_buffer){.kind = kind, .space = space, .width = width});
}

static int add_input(const kernel_case *test, fv_synthetic *built) {
    const int input = fv_synthetic_input(built, test->depth, test->outlier);
    const fv_gather_step *gather = &last_step(built)->gather;
    for (int i = 0; i < gather->table_rows * test->depth; i++)
        gather->table[i] += test->offset;
    return input;
}

static int add_operand(fv_synthetic *built, int floats) {
    fv_buffer operand = built->plan.buffers[floats];
    operand.kind = FV_BUFFER_OPERAND;
    return fv_synthetic_norm(built, floats, fv_synthetic_buffer(built, operand), operand.width, false);
}

static int add_pool(const kernel_case *test, fv_synthetic *built, fv_space space) {
    fv_step step = {.kind = FV_STEP_POOL, .label = "pool", .input = add_input(test, built)};
    step.pool = (fv_pool_step){.count = FV_MAX(test->join, 1)};
    step.output = fv_synthetic_buffer(built, (fv_buffer){.space = space, .width = test->depth});
    return fv_synthetic_step(built, step);
}

static int add_product(const kernel_case *test, fv_synthetic *built, int output, int rows) {
    fv_linear_step like = test->linear;
    like.weights.rows = rows;
    like.scale = test->scaled ? &test->gain : NULL;
    const int input = test->merged ? add_pool(test, built, FV_SPACE_MERGED) : add_input(test, built);
    fv_synthetic_linear(built, add_operand(built, input), output, like);
    float *weights = (float *)last_step(built)->linear.weights.values;
    for (int i = 0; test->gain && i < rows * test->depth; i++)
        weights[i] *= test->gain;
    float *bias = (float *)last_step(built)->linear.bias;
    for (int i = 0; test->saturated && i < rows; i++)
        bias[i] = JUST_BELOW_A_POWER_OF_2;
    return output;
}

static int add_linear(const kernel_case *test, fv_synthetic *built) {
    const fv_linear_step *linear = &test->linear;
    /* The columns beside those written, and the residual, must come through. */
    const int output =
        linear->accumulate || linear->first_column
            ? fv_synthetic_input(built, test->columns + 2 * linear->first_column, 0)
            : add_buffer(built, test->to_operand ? FV_BUFFER_OPERAND : FV_BUFFER_FLOAT, test->columns, 1);
    return add_product(test, built, output, test->columns * (linear->gated ? 2 : 1));
}

static int add_patches(const kernel_case *test, fv_synthetic *built, bool difference) {
    const fv_buffer_kind kind = test->to_floats ? FV_BUFFER_FLOAT : FV_BUFFER_OPERAND;
    return fv_synthetic_step(built,
                             (fv_step){.kind = FV_STEP_PATCHES,
                                       .label = "patches",
                                       .input = FV_NO_BUFFER,
                                       .output = add_buffer(built, kind, 3 * test->depth * test->depth, 1),
                                       .for_pairs = difference,
                                       .patches = {.size = test->depth, .difference = difference}});
}

static int add_pairs(const kernel_case *test, fv_synthetic *built) {
    const int sum = add_buffer(built, FV_BUFFER_FLOAT, DEPTH, 1);
    for (int second = 0; second <= 1; second++) {
        fv_synthetic_linear(built, add_patches(test, built, second), sum,
                            (fv_linear_step){.weights.rows = DEPTH, .accumulate = second});
        last_step(built)->for_pairs = second;
    }
    return sum;
}

static int add_norm(const kernel_case *test, fv_synthetic *built) {
    const int join = FV_MAX(test->join, 1), input = add_input(test, built);
    const fv_buffer_kind kind = test->to_operand ? FV_BUFFER_OPERAND : FV_BUFFER_FLOAT;
    const int output = test->norm.combine == FV_COMBINE_REPLACE
                           ? add_buffer(built, kind, test->depth * join, join)
                           : fv_synthetic_input(built, test->depth, 0);
    fv_synthetic_norm(built, input, output, test->depth, test->rms);
    fv_norm_step *norm = &last_step(built)->norm;
    norm->affine_only = test->norm.affine_only;
    norm->input_clamp = test->norm.input_clamp;
    norm->clamp = test->norm.clamp;
    norm->activation = test->norm.activation;
    norm->combine = test->norm.combine;
    return output;
}

static int add_attention(const kernel_case *test, fv_synthetic *built) {
    const int width = 3 * HEADS * test->columns;
    const int heads =
        fv_synthetic_buffer(built, (fv_buffer){.kind = FV_BUFFER_HEADS,
                                               .space = test->merged ? FV_SPACE_MERGED : FV_SPACE_PATCHES,
                                               .width = width,
                                               .head_size = test->columns,
                                               .windowed = test->windowed});
    if (test->heads.epsilon) {
        fv_step step = {.kind = FV_STEP_HEADS, .label = "heads", .output = heads, .heads = test->heads};
        step.input = add_product(test, built, add_buffer(built, FV_BUFFER_FLOAT, width, 1), width);
        for (int part = 0; part < 3; part++)
            step.heads.parts[part].gain = fv_synthetic_values(built, (size_t)test->columns, 1, 0.5f);
        fv_synthetic_step(built, step);
    } else {
        add_product(test, built, heads, width);
    }
    const int attended = fv_synthetic_attention(built, heads);
    last_step(built)->attention.clamp = test->clamp;
    return attended;
}

static int add_mapping(const kernel_case *test, fv_synthetic *built) {
    const bool probes = test->kind == FV_STEP_PROBE;
    const int width = probes ? HEADS * test->columns : test->depth;
    fv_step step = {.kind = test->kind, .label = test->name};
    step.input = fv_synthetic_input(built, probes ? 2 * width : width, 0);
    step.output = fv_synthetic_buffer(built, (fv_buffer){.space = FV_SPACE_MAPPED, .width = width});
    if (probes)
        step.probe = (fv_probe_step){fv_synthetic_values(built, (size_t)width, 0, 0.25f), test->columns};
    else if (test->has_constant)
        step.map.constant = fv_synthetic_values(built, (size_t)width, 0, 1);
    return fv_synthetic_step(built, step);
}

static int add_step_under_test(const kernel_case *test, fv_synthetic *built) {
    switch (test->kind) {
    case FV_STEP_PATCHES: return test->pairs ? add_pairs(test, built) : add_patches(test, built, false);
    case FV_STEP_GATHER: return fv_synthetic_input(built, test->columns, 0);
    case FV_STEP_NORM: return add_norm(test, built);
    case FV_STEP_POOL: return add_pool(test, built, FV_SPACE_CELLS);
    case FV_STEP_LINEAR: return add_linear(test, built);
    case FV_STEP_MAP:
    case FV_STEP_PROBE: return add_mapping(test, built);
    case FV_STEP_HEADS: /* only attention can read them */
    case FV_STEP_ATTENTION: break;
    }
    return add_attention(test, built);
}

static int add_identity(fv_synthetic *built, int operand, bool saturated) {
    fv_buffer output = built->plan.buffers[operand];
    output.kind = FV_BUFFER_FLOAT;
    const size_t width = (size_t)output.width;
    float *matrix = fv_synthetic_values(built, width * width, 0, 0);
    EXPECT(matrix);
    for (size_t i = 0; i < width; i++)
        matrix[i * width + i] = 1;
    /* Each row has weights of another size, so some come near any limit that a scale keeps. */
    for (size_t row = 0; saturated && row < width; row++)
        for (size_t i = 0; i < width; i++)
            matrix[row * width + i] = 1 + (float)row / (float)width;
    const fv_linear_step identity = {
        .weights = {.rows = output.width, .columns = output.width, .values = matrix},
        .bias = fv_synthetic_values(built, width, 0, 0)};
    return fv_synthetic_step(built, (fv_step){.kind = FV_STEP_LINEAR,
                                              .label = "identity",
                                              .input = operand,
                                              .output = fv_synthetic_buffer(built, output),
                                              .linear = identity});
}

int build_case(const kernel_case *test, int most_rows, fv_synthetic *built) {
    fv_plan *plan = &built->plan;
    plan->result = add_step_under_test(test, built);
    const int tested = test->pairs ? 0 : plan->step_count - (test->saturated ? 0 : 1);
    if (test->then_norm)
        plan->result = add_operand(built, plan->result);
    if (plan->buffers[last_step(built)->output].kind == FV_BUFFER_OPERAND)
        plan->result = add_identity(built, plan->result, test->saturated);
    plan->max_rows[FV_SPACE_CELLS] = plan->max_rows[FV_SPACE_MERGED] = plan->max_rows[FV_SPACE_MAPPED] =
        most_rows;
    plan->max_rows[FV_SPACE_PATCHES] = most_rows * FV_MAX(test->join, 1);
    plan->max_canvas_pixels = CANVAS_BYTES / 3;
    return tested;
}

static void fill_map(const kernel_case *test, int rows, fv_job *job) {
    job->rows[FV_SPACE_MAPPED] = rows;
    EXPECT(fv_job_allocate_map(job, FV_SPACE_PATCHES, FV_SPACE_MAPPED, NULL) == FOVEA_OK);
    for (int row = 0; row < rows; row++) {
        const int first = (7 * row + 2) % rows;
        /* A few probes read most of the rows. */
        const int probed = row % 64 ? FV_MIN(1 + row % 5, rows - first) : rows - first;
        job->map[row] = (fv_segment){first, test->kind == FV_STEP_PROBE ? probed : row % 5 != 3};
    }
}

uint8_t *build_job(const kernel_case *test, int rows, fv_synthetic *built) {
    fv_job *job = &built->job;
    EXPECT(fv_synthetic_job(built, rows * FV_MAX(test->join, 1), SEGMENT_ROWS, WINDOW_ROWS, NULL) ==
           FOVEA_OK);
    job->rows[FV_SPACE_CELLS] = rows;
    job->frames = rows % 3 ? 2 : 1;
    if (test->merged)
        EXPECT(fv_job_merge(job, test->join, NULL) == FOVEA_OK);
    if (test->kind == FV_STEP_MAP || test->kind == FV_STEP_PROBE)
        fill_map(test, rows, job);
    job->canvas_width = job->canvas_height = CANVAS_SIDE;
    uint8_t *canvas = malloc(CANVAS_BYTES);
    EXPECT(canvas);
    for (uint32_t i = 0; i < CANVAS_BYTES; i++)
        canvas[i] = (uint8_t)((i + (uint32_t)rows) * (i + 1) * 2654435761u >> 24);
    const int corners = CANVAS_SIDE + 1 - test->depth;
    for (int row = 0; test->kind == FV_STEP_PATCHES && row < rows; row++)
        job->patches[row] = (fv_patch){.x = row % 9 == 1 ? -1 : 7 * row % corners, .y = 11 * row % corners};
    return canvas;
}

static int add_labelled(fv_synthetic *built, const char *label, int input, int output, fv_linear_step like) {
    like.weights.rows = built->plan.buffers[output].width;
    fv_synthetic_linear(built, input, output, like);
    last_step(built)->label = label;
    return output;
}

void build_block(int rows, fv_synthetic *built) {
    enum { WIDTH = 1152, HEAD_SIZE = 72, FEED_FORWARD = 4304 };
    const fv_linear_step residual = {.accumulate = true};
    const int x = fv_synthetic_input(built, WIDTH, 0);
    const int heads = fv_synthetic_buffer(
        built, (fv_buffer){.kind = FV_BUFFER_HEADS, .width = 3 * WIDTH, .head_size = HEAD_SIZE});
    add_labelled(built, "qkv", add_operand(built, x), heads, (fv_linear_step){.rotary = true});
    add_labelled(built, "out", fv_synthetic_attention(built, heads), x, residual);
    const int hidden = add_buffer(built, FV_BUFFER_OPERAND, FEED_FORWARD, 1);
    add_labelled(built, "up", add_operand(built, x), hidden,
                 (fv_linear_step){.activation = FV_ACTIVATION_GELU_TANH});
    built->plan.result = add_labelled(built, "down", hidden, x, residual);
    built->plan.max_rows[FV_SPACE_PATCHES] = built->plan.max_rows[FV_SPACE_CELLS] = rows;
    built->plan.max_canvas_pixels = 1;
    EXPECT(fv_synthetic_job(built, rows, rows, rows, NULL) == FOVEA_OK);
}
