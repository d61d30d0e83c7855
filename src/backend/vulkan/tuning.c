/* Each kernel has a list of tiles. The first that fits the device is the default, and `fovea tune` tries the
 * rest. Only NVIDIA's defaults were measured, on Hopper. The others aim to stay within their registers. A
 * software device gets small ones, since it takes minutes to compile large tiles.
 */
#include "backend/vulkan/tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond this a head does not fit the registers beside the matrices, or beside sums in two precisions. */
#define MAX_MATRIX_HEAD 128
/* Nor, beyond this, do four queries and their sums. */
#define MAX_QUAD_HEAD 96
/* Nor, with few registers, do two queries with sums in both precisions. */
#define MAX_SMALL_PACKED_HEAD 72
/* That a packed product sums in float16. Operands are padded to as many. */
#define RUN_SLABS 2
/* Values of `vulkan_float16`. */
enum { FLOAT16_AUTO, FLOAT16_ON, FLOAT16_OFF };

typedef struct tuner {
    fv_gpu *gpu;
    const fv_vk_facts *facts;
    const fovea_settings *settings;
    fv_vk_constants shared; /* by all kernels of the tier */
    const char *remark;     /* for the end of their name */

    /* The list that is being made. */
    fv_vk_kernel kernels[FV_GPU_MOST_CANDIDATES];
    fv_gpu_label labels[FV_GPU_MOST_CANDIDATES];
    int count;
} tuner;

/* About 128 floats a thread: Intel's hardware, and RDNA3 under the older Mesa compilers that leave it at
 * tier 1. */
static bool has_few_registers(const fv_vk_facts *facts) {
    return facts->properties.vendorID == FV_VK_INTEL || (facts->is_rdna3_or_later && !facts->matrix_m);
}

static bool is_nvidia(const fv_vk_facts *facts) {
    return facts->properties.vendorID == FV_VK_NVIDIA;
}

/* A plan has one head size. */
static uint32_t head_chunks_of(const fv_plan *plan) {
    int size = 1;
    for (int i = 0; i < plan->buffer_count; i++)
        size = FV_MAX(size, plan->buffers[i].head_size);
    return (uint32_t)fv_gpu_chunks(size);
}

static uint32_t padded_head(const tuner *self) {
    return self->shared.head_chunks * FV_GPU_CHUNK;
}

static bool offers_subgroup(const fv_vk_facts *facts, uint32_t size) {
    return facts->min_subgroup_size <= size && size <= facts->max_subgroup_size;
}

/* RDNA holds matrices with the least waste at 32, and Intel at 16. */
static uint32_t matrix_subgroup(const fv_vk_facts *facts) {
    const uint32_t wanted = facts->properties.vendorID == FV_VK_INTEL ? 16 : 32;
    return offers_subgroup(facts, wanted) ? wanted : facts->subgroup_size;
}

/* ---- Lists of tiles ---- */

/* In attention the columns are keys, and a part's columns are the keys of a step. */
typedef struct tile {
    uint32_t rows, columns, part_rows, part_columns;
} tile;

/* What a shader makes of its constants. */
typedef struct needs {
    uint32_t threads;
    uint32_t shared_quads; /* at most */
    bool divides;          /* its loops leave no remainder */
} needs;

static needs needs_of(fv_vk_shader shader, const fv_vk_constants *c) {
    const uint32_t down = c->tile_rows / c->part_rows, parts = down * (c->tile_columns / c->part_columns);
    const uint32_t shorter = FV_MIN(c->tile_rows, c->tile_columns), sides = c->tile_rows + c->tile_columns;
    switch (shader) {
    case FV_VK_LINEAR_PLAIN:
    case FV_VK_LINEAR_PACKED:
    case FV_VK_LINEAR_MIXED:
    case FV_VK_LINEAR_BYTES:
        return (needs){parts, 8 * sides + (shader == FV_VK_LINEAR_PLAIN ? 256 : 128) + c->tile_rows / 2,
                       shorter * (shader == FV_VK_LINEAR_PLAIN ? 2 : 4) >= parts};
    case FV_VK_ATTENTION_PLAIN:
    case FV_VK_ATTENTION_BYTES: return (needs){4 * down, 4 * c->tile_keys * (c->head_chunks + 1), true};
    case FV_VK_ATTENTION_PACKED:
    case FV_VK_ATTENTION_MIXED: return (needs){4 * down, 2 * c->tile_keys * (c->head_chunks + 5), true};
    case FV_VK_ATTENTION_TILED:
        return (needs){8 * down, c->head_chunks * (sides + c->tile_keys + 8) + c->tile_keys / 2 * (down + 1),
                       c->part_rows == 4};
    case FV_VK_LINEAR_MATRIX:
        return (needs){c->subgroup * parts, FV_MAX(10 * sides, parts * c->m * (c->part_columns / 4 + 2)),
                       4 * shorter >= c->subgroup * parts && c->part_columns * c->m >= 8 * c->subgroup};
    case FV_VK_ATTENTION_MATRIX:
        return (needs){c->subgroup * down,
                       FV_MAX(2 * c->tile_keys, c->tile_rows) * (c->head_chunks + 2) +
                           down * c->m * (c->step_keys / FV_GPU_CHUNK + 1),
                       c->m <= c->subgroup};
    case FV_VK_LINEAR_LANES: return (needs){c->subgroup * parts, 0, true};
    case FV_VK_ATTENTION_LANES: return (needs){c->subgroup * down, 0, true};
    case FV_VK_PATCHES:
    case FV_VK_GATHER:
    case FV_VK_NORM:
    case FV_VK_POOL:
    case FV_VK_HEADS:
    case FV_VK_MAP:
    case FV_VK_PROBE:
    case FV_VK_QUANTISE:
    case FV_VK_SHADER_COUNT: break;
    }
    return (needs){0};
}

static fv_gpu_label label_of(fv_vk_shader shader, const fv_vk_constants *c) {
    fv_gpu_label label;
    char suffix[24] = "";
    if (shader == FV_VK_ATTENTION_TILED)
        strcpy(suffix, ", tiled");
    else if (c->stages)
        snprintf(suffix, sizeof suffix, ", %d stages", (uint8_t)c->stages);
    else if (c->subgroup)
        snprintf(suffix, sizeof suffix, ", subgroup %d", (uint8_t)c->subgroup);
    snprintf(label.text, sizeof label.text, "%dx%d by %dx%d%.14s", (uint16_t)c->tile_rows,
             (uint16_t)c->tile_columns, (uint8_t)c->part_rows, (uint8_t)c->part_columns, suffix);
    return label;
}

/* Adds it to the list if it is new and fits the device. */
static void offer(tuner *self, fv_vk_shader shader, fv_vk_constants c, tile shape) {
    const VkPhysicalDeviceLimits *limits = &self->facts->properties.limits;
    c.tile_rows = shape.rows;
    c.tile_columns = shape.columns;
    c.part_rows = shape.part_rows;
    c.part_columns = shape.part_columns;
    const needs own = needs_of(shader, &c);
    c.threads = own.threads;
    const fv_gpu_label label = label_of(shader, &c);
    bool wanted = own.divides && own.threads <= limits->maxComputeWorkGroupInvocations &&
                  own.shared_quads * FV_GPU_QUAD_BYTES <= limits->maxComputeSharedMemorySize &&
                  self->count < (fv_vk_is_software(self->facts) ? 2 : FV_GPU_MOST_CANDIDATES);
    for (int i = 0; i < self->count; i++)
        wanted &= strcmp(self->labels[i].text, label.text) != 0;
    if (wanted) {
        self->labels[self->count] = label;
        self->kernels[self->count++] = (fv_vk_kernel){.shader = shader, .constants = c};
    }
}

/* Each of the shapes, and the first few again with each other size of subgroup. */
static void offer_all(tuner *self, fv_vk_shader shader, const tile *shapes, size_t count) {
    enum { WITH_OTHER_SUBGROUPS = 3 };
    fv_vk_constants c = self->shared;
    for (size_t i = 0; i < count; i++)
        offer(self, shader, c, shapes[i]);
    const uint32_t usual = c.subgroup ? c.subgroup : self->facts->subgroup_size;
    for (c.subgroup = 8; c.subgroup <= 64; c.subgroup *= 2)
        for (size_t i = 0; i < FV_MIN(count, WITH_OTHER_SUBGROUPS); i++)
            if (c.subgroup != usual && offers_subgroup(self->facts, c.subgroup))
                offer(self, shader, c, shapes[i]);
}

/* Ends the list. Without a parameter it cannot be tuned. */
static fv_vk_kernel choose(tuner *self, const char *parameter) {
    const int index = parameter ? fv_gpu_tuned(self->gpu, parameter, self->labels, self->count) : 0;
    self->count = 0;
    return self->kernels[index];
}

/* ---- Tier 1 ---- */

static fv_vk_kernel register_product(tuner *self, fv_vk_shader shader, const char *parameter) {
    /* A run of a large tile overflows NVIDIA's instruction cache. */
    const bool small = has_few_registers(self->facts) || fv_vk_is_software(self->facts) ||
                       (shader == FV_VK_LINEAR_PACKED && is_nvidia(self->facts));
    const tile shapes[] = {small ? (tile){64, 64, 4, 8} : (tile){64, 128, 8, 8},
                           {128, 128, 8, 8},
                           {128, 64, 4, 8},
                           {64, 128, 8, 8},
                           {128, 64, 8, 8},
                           {64, 128, 4, 8},
                           {64, 64, 8, 8},
                           {64, 64, 4, 8},
                           {32, 64, 4, 8}};
    offer_all(self, shader, shapes, FV_COUNT(shapes));
    return choose(self, parameter);
}

/* Four lanes share a part's queries, or eight in the tiled shader. */
static fv_vk_kernel register_attention(tuner *self, fv_vk_shader shader) {
    const fv_vk_constants shared = self->shared;
    const bool plain = shader == FV_VK_ATTENTION_PLAIN, few = has_few_registers(self->facts);
    const uint32_t part = few || padded_head(self) > MAX_QUAD_HEAD ? 2 : 4, other = 6 - part;
    const uint32_t step = !plain && (few || fv_vk_is_software(self->facts)) ? 2 : 4;
    const tile shapes[] = {
        {32 * part, 32, part, step}, {64 * part, 32, part, step}, {32 * other, 32, other, 4},
        {32 * part, 64, part, 8},    {32 * part, 64, part, step}, {32 * part, 32, part, 6 - step},
        {32 * part, 32, part, 8},    {16 * part, 32, part, step}, {64 * other, 64, other, 8},
        {32 * other, 64, other, 8},  {32 * part, 16, part, step}, {32 * part, 8, part, step}};
    self->shared.subgroup = 0;
    self->shared.lane_stride = is_nvidia(self->facts) ? 2 : 1;
    if (shader == FV_VK_ATTENTION_PACKED) {
        /* Its shared memory would leave other cards few subgroups, so they take it only if it is tuned. */
        const tile tiled[] = {{64, 64, 4, 8}, {64, 32, 4, 4}, {32, 32, 4, 4}};
        if (!is_nvidia(self->facts))
            offer(self, shader, self->shared, shapes[0]);
        for (size_t i = fv_vk_is_software(self->facts) ? 2 : 0; i < FV_COUNT(tiled); i++)
            offer(self, FV_VK_ATTENTION_TILED, self->shared, tiled[i]);
    }
    /* The last two are for the largest heads. Packed attention does not take those. */
    offer_all(self, shader, shapes, FV_COUNT(shapes) - (plain ? 0 : 2));
    self->shared = shared;
    return choose(self, "attention");
}

static void tune_registers(tuner *self, fv_vk_tuning *tuning) {
    const fv_vk_tier tier = tuning->arithmetic.tier;
    const bool bytes = tuning->arithmetic.has_bytes, packed = tier == FV_VK_PACKED;
    self->shared.slab_chunks = tier == FV_VK_PLAIN && !bytes ? 2 : 4;
    const fv_vk_shader linear = packed                ? FV_VK_LINEAR_PACKED
                                : tier == FV_VK_MIXED ? FV_VK_LINEAR_MIXED
                                                      : FV_VK_LINEAR_PLAIN;
    if (bytes)
        tuning->byte_linear = register_product(self, FV_VK_LINEAR_BYTES, "int8 products");
    tuning->linear[FV_VK_FEW] = tuning->linear[FV_VK_MANY] = register_product(self, linear, "products");
    if (packed) {
        tuning->run_depth = RUN_SLABS * (int)self->shared.slab_chunks * FV_GPU_CHUNK;
        tuning->exact_linear = register_product(self, FV_VK_LINEAR_PLAIN, NULL);
    }
    const uint32_t most = packed && has_few_registers(self->facts) ? MAX_SMALL_PACKED_HEAD : MAX_MATRIX_HEAD;
    const bool unpacked = tier != FV_VK_PLAIN && padded_head(self) > most;
    tuning->attention = register_attention(self, tier == FV_VK_PLAIN || unpacked ? FV_VK_ATTENTION_PLAIN
                                                 : packed                        ? FV_VK_ATTENTION_PACKED
                                                                                 : FV_VK_ATTENTION_MIXED);
    if (unpacked)
        self->remark = ", attention unpacked";
}

/* ---- Tiers 2 and 3 ---- */

static fv_vk_kernel matrix_product(tuner *self) {
    const tile shapes[] = {{128, 128, is_nvidia(self->facts) ? 64 : 32, 64},
                           {64, 64, 32, 32},
                           {128, 128, 64, 64},
                           {128, 128, 32, 64},
                           {128, 128, 32, 32},
                           {64, 128, 32, 64},
                           {128, 64, 32, 64},
                           {128, 64, 32, 32},
                           {128, 256, 64, 64},
                           {256, 128, 64, 64}};
    if (fv_vk_is_software(self->facts))
        offer(self, FV_VK_LINEAR_MATRIX, self->shared, (tile){32, 64, 16, 16});
    if (self->shared.subgroup != 32)
        offer(self, FV_VK_LINEAR_MATRIX, self->shared, shapes[1]);
    offer_all(self, FV_VK_LINEAR_MATRIX, shapes, FV_COUNT(shapes));
    return choose(self, "products");
}

static fv_vk_kernel matrix_attention(tuner *self) {
    const uint32_t m = self->shared.m, rows = m * (self->shared.subgroup <= 32 ? 8 : 4);
    const uint32_t keys = is_nvidia(self->facts) ? 64 : fv_vk_is_software(self->facts) ? 16 : 32;
    const tile shapes[] = {{rows, keys, m, keys}, {rows, 32, m, 32},     {rows / 2, 32, m, 32},
                           {rows, 64, m, 64},     {rows, 64, m, 32},     {rows, 32, 2 * m, 32},
                           {rows, 32, m, 16},     {rows / 2, 64, m, 64}, {rows / 4, 32, m, 32}};
    offer_all(self, FV_VK_ATTENTION_MATRIX, shapes, FV_COUNT(shapes));
    return choose(self, "attention");
}

static void tune_matrix(tuner *self, fv_vk_tuning *tuning) {
    const fv_vk_facts *facts = self->facts;
    self->shared.slab_chunks = 4;
    self->shared.subgroup = matrix_subgroup(facts);
    self->shared.m = facts->matrix_m;
    self->shared.n = facts->matrix_n;
    self->shared.k = facts->matrix_k;
    tuning->linear[FV_VK_FEW] = tuning->linear[FV_VK_MANY] = matrix_product(self);
    const bool plain = padded_head(self) > MAX_MATRIX_HEAD || !facts->has_half_sums;
    tuning->attention = plain ? register_attention(self, FV_VK_ATTENTION_PLAIN) : matrix_attention(self);
    if (plain)
        self->remark = ", attention at tier 1";
}

static fv_vk_kernel lanes_product(tuner *self, uint32_t stages, const char *parameter) {
    const tile shapes[] = {{64, 128, 32, 64}, {128, 128, 64, 64}, {128, 128, 32, 64}, {128, 64, 32, 64}};
    fv_vk_constants c = self->shared;
    for (size_t i = 0; i < 2 * FV_COUNT(shapes); i++) {
        c.stages = i % 2 ? 6 - stages : stages; /* 2 or 4 */
        offer(self, FV_VK_LINEAR_LANES, c, shapes[i / 2]);
    }
    return choose(self, parameter);
}

static void tune_lanes(tuner *self, fv_vk_tuning *tuning) {
    const tile shapes[] = {{64, 32, 16, 32}, {128, 32, 32, 32}, {128, 32, 16, 32}, {64, 32, 32, 32}};
    self->shared.slab_chunks = 4;
    self->shared.subgroup = 32;
    tuning->linear[FV_VK_FEW] = lanes_product(self, 4, "products");
    tuning->linear[FV_VK_MANY] = lanes_product(self, 2, "large products");
    tuning->many_results = 16000000;
    for (size_t i = 0; i < FV_COUNT(shapes); i++)
        offer(self, FV_VK_ATTENTION_LANES, self->shared, shapes[i]);
    tuning->attention = choose(self, "attention");
}

/* ---- The tier ---- */

static bool allows_tier(const tuner *self, fv_vk_tier tier) {
    const fv_vk_facts *facts = self->facts;
    const fovea_settings *settings = self->settings;
    const int cap = settings->vulkan_tier ? settings->vulkan_tier : FOVEA_VULKAN_TIERS;
    const uint32_t subgroup = matrix_subgroup(facts);
    const bool matrices = FOVEA_MATRIX_SHADERS && facts->matrix_m && facts->matrix_m <= subgroup &&
                          subgroup <= 64 && !self->shared.wide;
    /* A CPU only emulates float16, and keeps its subnormals unasked. */
    const bool halves =
        facts->has_packed_halves && !self->shared.wide &&
        (fv_vk_is_software(facts) ? settings->vulkan_float16 == FLOAT16_ON
                                  : settings->vulkan_float16 != FLOAT16_OFF && facts->can_keep_subnormals);
    switch (tier) {
    case FV_VK_PLAIN: break;
    case FV_VK_PACKED: return halves;
    case FV_VK_MIXED: return halves && facts->has_mixed_dot;
    case FV_VK_MATRIX: return matrices && cap >= 2;
    case FV_VK_LANES: /* it relies on NVIDIA's layout of matrices, which the self-test confirms */
        return matrices && cap >= 3 && facts->has_mma_shapes && subgroup == 32 &&
               padded_head(self) <= MAX_MATRIX_HEAD;
    }
    return true;
}

static fv_gpu_label name_of(const tuner *self, fv_vk_arithmetic arithmetic) {
    const fv_vk_facts *facts = self->facts;
    const char *kind = self->shared.wide ? "float32" : "float16 storage";
    fv_gpu_label name = {"tier 3, matrices by lane"};
    switch (arithmetic.tier) {
    case FV_VK_PLAIN: break;
    case FV_VK_PACKED: kind = "packed float16"; break;
    case FV_VK_MIXED: kind = "float16 dots"; break;
    case FV_VK_MATRIX:
        snprintf(name.text, sizeof name.text, "tier 2, %dx%dx%d matrices", (uint8_t)facts->matrix_m,
                 (uint8_t)facts->matrix_n, (uint8_t)facts->matrix_k);
        return name;
    case FV_VK_LANES: return name;
    }
    snprintf(name.text, sizeof name.text, "tier 1, %s%s", arithmetic.has_bytes ? "int8 and " : "", kind);
    return name;
}

/* From the fastest down. Matrices in float16 are faster than bytes without them. */
static void choose_arithmetic(const tuner *self, fv_target *target, fv_vk_tuning *tuning) {
    fv_vk_arithmetic all[FV_VK_LANES + 2];
    fv_gpu_label names[FV_COUNT(all)];
    const bool bytes = self->settings->precision == FOVEA_PRECISION_INT8 && self->facts->has_byte_dot;
    int count = 0;
    for (int tier = FV_VK_LANES; tier >= FV_VK_PLAIN; tier--)
        if (allows_tier(self, (fv_vk_tier)tier))
            all[count++] = (fv_vk_arithmetic){(fv_vk_tier)tier, .has_bytes = bytes && tier < FV_VK_MATRIX};
    if (bytes)
        all[count++] = (fv_vk_arithmetic){.tier = FV_VK_PLAIN};
    for (int i = 0; i < count; i++)
        names[i] = name_of(self, all[i]);
    int index = FV_MIN(target->tiers_skipped, count - 1);
    index += fv_gpu_tuned(self->gpu, "kernels", names + index, count - index);
    target->has_lower_tier = index < count - 1;
    *tuning = (fv_vk_tuning){.arithmetic = all[index]};
}

/* Attention in float16 is about as fast as with bytes for its scores, so only the plain one takes them. */
static fovea_status choose_byte_buffers(const tuner *self, const fv_vk_tuning *tuning, fovea_error *error) {
    const fv_plan *plan = self->gpu->plan;
    bool *in_bytes = calloc((size_t)plan->buffer_count, sizeof *in_bytes);
    if (!in_bytes)
        return FV_NO_MEMORY(error, "the Vulkan backend");
    const fovea_status status = fv_cpu_find_byte_buffers(plan, self->gpu->pool, in_bytes, error);
    for (int i = 0; tuning->attention.shader != FV_VK_ATTENTION_PLAIN && i < plan->buffer_count; i++)
        in_bytes[i] &= plan->buffers[i].kind != FV_BUFFER_HEADS;
    if (status == FOVEA_OK) {
        fv_gpu_use_bytes(&self->gpu->layout, in_bytes);
        fv_cpu_log_byte_buffers(plan, in_bytes, self->settings);
    }
    free(in_bytes);
    return status;
}

fovea_status fv_vk_tune(fv_gpu *gpu, const fv_vk_facts *facts, const fovea_settings *settings,
                        fv_target *target, fv_vk_tuning *tuning, fovea_error *error) {
    tuner self = {.gpu = gpu,
                  .facts = facts,
                  .settings = settings,
                  .remark = "",
                  .shared = {.wide = settings->precision == FOVEA_PRECISION_F32,
                             .aligned = true,
                             .head_chunks = head_chunks_of(gpu->plan)}};
    snprintf(gpu->driver, sizeof gpu->driver, "%04x:%04x, driver %d, version %x", facts->properties.vendorID,
             facts->properties.deviceID, (int)facts->driver, facts->properties.driverVersion);
    choose_arithmetic(&self, target, tuning);
    switch (tuning->arithmetic.tier) {
    case FV_VK_PLAIN:
    case FV_VK_PACKED:
    case FV_VK_MIXED: tune_registers(&self, tuning); break;
    case FV_VK_MATRIX: tune_matrix(&self, tuning); break;
    case FV_VK_LANES: tune_lanes(&self, tuning); break;
    }
    snprintf(tuning->name, sizeof tuning->name, "%s%.24s", name_of(&self, tuning->arithmetic).text,
             self.remark);
    return tuning->arithmetic.has_bytes ? choose_byte_buffers(&self, tuning, error) : FOVEA_OK;
}
