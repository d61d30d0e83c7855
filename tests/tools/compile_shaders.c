/* Has the first Vulkan device compile the shaders of each tier that it allows, and runs nothing. The name of
 * a tier's kernels follows whatever the driver says about them.
 *
 *   compile_shaders PRECISION HEAD_SIZE all|attention
 */
#include <string.h>

#include "backend/gpu/runner.h"
#include "expect.h"
#include "plan/synthetic.h"

#define WIDTH 1152
#define ROWS 32

static int add_buffer(fv_synthetic *built, fv_buffer_kind kind, int width) {
    return fv_synthetic_buffer(built, (fv_buffer){.kind = kind, .width = width});
}

static int add_heads(fv_synthetic *built, int head_size) {
    return fv_synthetic_buffer(
        built, (fv_buffer){.kind = FV_BUFFER_HEADS, .width = 3 * head_size, .head_size = head_size});
}

static void add_attention(fv_synthetic *built, int head_size) {
    fv_step step = {.kind = FV_STEP_HEADS, .input = fv_synthetic_input(built, 3 * head_size, 0)};
    for (size_t part = 0; part < FV_COUNT(step.heads.parts); part++)
        step.heads.parts[part].gain = fv_synthetic_values(built, (size_t)head_size, 1, 0);
    step.output = add_heads(built, head_size);
    fv_synthetic_attention(built, fv_synthetic_step(built, step));
}

static void add_product(fv_synthetic *built, int input, int output, fv_linear_step like) {
    like.weights.rows = built->plan.buffers[output].width * (like.gated ? 2 : 1);
    fv_synthetic_linear(built, input, output, like);
}

/* Every other shader, and a product with each epilogue. */
static void add_the_rest(fv_synthetic *built, int head_size) {
    enum { PATCH = 14, COLUMNS = 64 };
    const int floats = fv_synthetic_input(built, WIDTH, 0),
              result = add_buffer(built, FV_BUFFER_FLOAT, COLUMNS);
    const fv_step patches = {.kind = FV_STEP_PATCHES,
                             .input = FV_NO_BUFFER,
                             .output = add_buffer(built, FV_BUFFER_OPERAND, 3 * PATCH * PATCH),
                             .patches.size = PATCH};
    add_product(built, fv_synthetic_step(built, patches), result, (fv_linear_step){0});
    const int normed =
        fv_synthetic_norm(built, floats, add_buffer(built, FV_BUFFER_OPERAND, WIDTH), WIDTH, false);
    const fv_linear_step gelu = {.activation = FV_ACTIVATION_GELU_ERF},
                         gated = {
                             .activation = FV_ACTIVATION_GELU_TANH, .gated = true, .clamp = {true, -1, 1}};
    add_product(built, normed, result, (fv_linear_step){.accumulate = true});
    add_product(built, normed, add_heads(built, head_size), (fv_linear_step){.rotary = true});
    add_product(built, normed, add_buffer(built, FV_BUFFER_OPERAND, COLUMNS), gelu);
    add_product(built, normed, add_buffer(built, FV_BUFFER_OPERAND, COLUMNS), gated);
    const fv_step others[] = {
        {.kind = FV_STEP_POOL, .pool.count = 1},
        {.kind = FV_STEP_MAP},
        {.kind = FV_STEP_PROBE,
         .probe = {.query = fv_synthetic_values(built, COLUMNS, 0, 1), .head_size = COLUMNS}}};
    for (size_t i = 0; i < FV_COUNT(others); i++) {
        fv_step step = others[i];
        step.input = fv_synthetic_input(built, step.kind == FV_STEP_PROBE ? 2 * COLUMNS : COLUMNS, 0);
        step.output = add_buffer(built, FV_BUFFER_FLOAT, COLUMNS);
        fv_synthetic_step(built, step);
    }
}

static void compile(const fv_plan *plan, const fovea_settings *settings, fv_target *target, fv_pool *pool) {
    const fv_gpu_backend *backend = fv_find_gpu_backend(FOVEA_BACKEND_VULKAN);
    fv_gpu *gpu = calloc(1, backend->state_bytes);
    EXPECT(gpu);
    gpu->plan = plan;
    gpu->pool = pool;
    fovea_error error;
    const char *tuning = getenv("FOVEA_TUNING");
    EXPECT(!tuning || strcmp(tuning, "none") == 0 ||
           fv_gpu_parse_tuning(tuning, strlen(tuning), &gpu->tuning, &error) == FOVEA_OK);
    EXPECT(fv_gpu_lay_out(plan, settings->precision, &gpu->layout, &error) == FOVEA_OK);
    if (backend->open(gpu, settings, target, &error) != FOVEA_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    fprintf(stderr, "Kernels: %s\n", gpu->kernels);
    backend->close(gpu);
    fv_gpu_layout_free(&gpu->layout);
    free(gpu);
}

int main(int count, char **words) {
    EXPECT(count == 4 && fv_find_gpu_backend(FOVEA_BACKEND_VULKAN));
    fovea_settings settings;
    fovea_default_settings(&settings);
    EXPECT(fovea_settings_from_environment(&settings, NULL) == FOVEA_OK);
    EXPECT(fovea_settings_set(&settings, "precision", words[1], NULL) == FOVEA_OK);
    /* Tiers 2 and 3 have no kernels of their own for it. */
    settings.vulkan_tier = settings.precision == FOVEA_PRECISION_INT8;

    const int head_size = (int)strtol(words[2], NULL, 10);
    fv_synthetic built = {0};
    add_attention(&built, head_size);
    if (strcmp(words[3], "all") == 0)
        add_the_rest(&built, head_size);
    EXPECT(!built.out_of_memory);
    built.plan.max_rows[FV_SPACE_PATCHES] = ROWS;
    built.plan.max_canvas_pixels = 1;

    static fv_listing listing;
    fv_find_gpu_backend(FOVEA_BACKEND_VULKAN)->list(&listing);
    EXPECT(listing.count > 0);
    fv_pool *pool; /* of one thread, so that the driver's reports do not mingle */
    EXPECT(fv_pool_open(1, &pool, NULL) == FOVEA_OK);
    for (fv_target target = {.entry = listing.entries[0], .has_lower_tier = true}; target.has_lower_tier;
         target.tiers_skipped++)
        compile(&built.plan, &settings, &target, pool);
    fv_pool_close(pool);
    fv_synthetic_free(&built);
    return 0;
}
