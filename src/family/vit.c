/* ViT and DINOv2, which is a ViT with layer scale and, in its largest size, a gated feed-forward.
 *
 *   patches   [N, 3*P*P] -> [N, D] behind a class token, plus positions (bicubic if the grid differs)
 *   blocks    layer norm, attention, erf GELU
 *   rows      the last hidden state, [1 + N, D], after a final norm
 */
#include <math.h>

#include "base/arith.h"
#include "family/fixed_size.h"
#include "family/layers.h"

#define POSITION_TAPS 16
#define LAYER "encoder.layer.#."
#define ATTENTION_NAMES                                                                                      \
    .qkv = {LAYER "attention.attention.query", LAYER "attention.attention.key",                              \
            LAYER "attention.attention.value"},                                                              \
    .projection = LAYER "attention.output.dense"

typedef struct variant {
    fv_block_names names;
    double epsilon;
    fv_processor_defaults processor;
    float mean[3], deviation[3];
} variant;

static const variant vit = {
    .names = {ATTENTION_NAMES, .attention_norm = LAYER "layernorm_before",
              .feed_forward_norm = LAYER "layernorm_after", .up = LAYER "intermediate.dense",
              .down = LAYER "output.dense"},
    .epsilon = 1e-12,
    .processor = {.size = 224, .filter = FV_FILTER_BILINEAR},
    .mean = {0.5f, 0.5f, 0.5f},
    .deviation = {0.5f, 0.5f, 0.5f},
};

static const variant dinov2 = {
    .names = {ATTENTION_NAMES, .attention_norm = LAYER "norm1", .feed_forward_norm = LAYER "norm2",
              .up = LAYER "mlp.fc1", .down = LAYER "mlp.fc2", .attention_scale = LAYER "layer_scale1.lambda1",
              .feed_forward_scale = LAYER "layer_scale2.lambda1"},
    .epsilon = 1e-6,
    .processor = {.size = 256, .size_is_shortest_edge = true, .crop_size = 224, .filter = FV_FILTER_BICUBIC},
    .mean = {0.485f, 0.456f, 0.406f},
    .deviation = {0.229f, 0.224f, 0.225f},
};

static void settle_size(fv_builder *builder, const variant *kind, fv_tower *tower) {
    fv_processor_defaults defaults = kind->processor;
    if (!builder->preprocessor && !defaults.crop_size)
        defaults.size = fv_read_count(builder, builder->config, "image_size", defaults.size, 8192);
    tower->fixed = fv_read_fixed_size(builder, &defaults);
    const int size = tower->info.patch_size =
        fv_read_count(builder, builder->config, "patch_size", FV_REQUIRED, 64);
    const int tokens = 1 + (tower->fixed.width / size) * (tower->fixed.height / size);
    if (tokens < 2 || tokens > FOVEA_MAX_TOKENS)
        fv_reject(builder, "its picture size gives %d patches; the limit is 1 to %d", tokens - 1,
                  FOVEA_MAX_TOKENS - 1);
    tower->has_class_token = true;
    tower->info.min_tokens = tower->info.max_tokens = tower->token_limit = tokens;
    tower->canvas_limit = (size_t)tower->fixed.width * tower->fixed.height;
}

/* The class token is an empty patch whose position row holds the token, less the bias that a patch gets. */
static int add_embedding(fv_builder *builder, const variant *kind, fv_tower *tower) {
    const int width = tower->info.tower_width, size = tower->info.patch_size;
    fv_linear_step projection = fv_take_linear(builder, FV_STEMS("embeddings.patch_embeddings.projection"),
                                               width, 3 * size * size, false);
    projection = fv_fold_normalisation(builder, projection,
                                       fv_read_normalisation(builder, kind->mean, kind->deviation));
    const fv_gather_step positions = fv_take_positions(builder, "embeddings.position_embeddings", "", width,
                                                       1, POSITION_TAPS, &tower->position_side);
    const float *class_token = fv_take_values(builder, "embeddings.cls_token", "", 1, width);
    for (int i = 0; i < width && !fv_failed(builder); i++)
        positions.table[i] += class_token[i] - projection.bias[i];
    return fv_add_embedding(builder, size, projection, positions);
}

static void build_variant(fv_builder *builder, const variant *kind, fv_tower *tower) {
    const json_t *config = builder->config;
    fovea_model_info *info = &tower->info;
    fv_find_prefix(builder, "embeddings.cls_token");

    fv_block_names names = kind->names;
    fv_block block = {.names = &names};
    block.width = info->row_width =
        fv_read_count(builder, config, "hidden_size", FV_REQUIRED, FV_MAX_WIDTH / 16);
    block.heads = fv_read_count(builder, config, "num_attention_heads", FV_REQUIRED, FV_MAX_WIDTH);
    block.epsilon = (float)fv_read_number(builder, config, "layer_norm_eps", kind->epsilon);
    block.qkv_bias_optional = !fv_read_flag(builder, config, "qkv_bias", true);
    block.gated = fv_read_flag(builder, config, "use_swiglu_ffn", false);
    block.activation = block.gated ? FV_ACTIVATION_SILU : fv_read_activation(builder, FV_ACTIVATION_GELU_ERF);
    if (block.gated) {
        names.up = LAYER "mlp.weights_in";
        names.down = LAYER "mlp.weights_out";
    }
    info->blocks = fv_read_count(builder, config, "num_hidden_layers", FV_REQUIRED, FV_MAX_BLOCKS);
    fv_check_block(builder, &block, info);
    settle_size(builder, kind, tower);

    const int residual = add_embedding(builder, kind, tower);
    for (builder->block = 0; builder->block < info->blocks; builder->block++)
        info->feed_forward_width = fv_add_block(builder, &block, residual);
    builder->plan->result = fv_add_buffer(builder, FV_BUFFER_FLOAT, FV_SPACE_PATCHES, block.width);
    fv_add_norm(builder, "layernorm", block.width, block.epsilon, residual, builder->plan->result);
}

static void build_vit(fv_builder *builder, const fovea_settings *settings, fv_tower *tower) {
    (void)settings;
    build_variant(builder, &vit, tower);
}

static void build_dinov2(fv_builder *builder, const fovea_settings *settings, fv_tower *tower) {
    (void)settings;
    build_variant(builder, &dinov2, tower);
}

/* PyTorch's cubic, whose a is -0.75 where Pillow's is -0.5. */
static double cubic(double distance) {
    const double a = -0.75, d = fabs(distance);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

static int clamp_to_side(int index, int side) {
    return index < 0 ? 0 : FV_MIN(index, side - 1);
}

/* Centres aligned, edges repeated. On the table's own grid one tap is 1 and the others 0. */
static void position_taps(int side, int column, int columns, int row, int rows, fv_tap *taps) {
    const double x = (column + 0.5) * side / columns - 0.5, y = (row + 0.5) * side / rows - 0.5;
    for (int tap = 0; tap < POSITION_TAPS; tap++) {
        const int tap_x = (int)floor(x) - 1 + tap % 4, tap_y = (int)floor(y) - 1 + tap / 4;
        taps[tap].row = 1 + clamp_to_side(tap_y, side) * side + clamp_to_side(tap_x, side);
        taps[tap].weight = (float)(cubic(x - tap_x) * cubic(y - tap_y));
    }
}

static fovea_status lay_out(const fv_tower *tower, fv_job *job, fovea_error *error) {
    const int size = tower->info.patch_size, columns = job->canvas_width / size,
              rows = job->canvas_height / size;
    job->rows[FV_SPACE_PATCHES] = 1 + columns * rows;
    FV_TRY(fv_job_allocate(job, POSITION_TAPS, 0, error));
    job->patches[0].x = -1;
    job->taps[0].weight = 1;
    for (int i = 0; i < columns * rows; i++) {
        job->patches[1 + i] = (fv_patch){i % columns * size, i / columns * size};
        position_taps(tower->position_side, i % columns, columns, i / columns, rows,
                      job->taps + (1 + (size_t)i) * POSITION_TAPS);
    }
    return FOVEA_OK;
}

const fv_family fv_vit_family = {"vit", NULL, "vit", build_vit, fv_fixed_size_place, lay_out};
const fv_family fv_dinov2_family = {"dinov2", NULL, "dinov2", build_dinov2, fv_fixed_size_place, lay_out};
