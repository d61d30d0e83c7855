/* The functions of product.h on AMX. Rows and panels already have the layout that its tiles load. Tiles 0 to
 * 3 are a 32x32 result, 4 and 5 its rows, 6 and 7 the panel; each takes 16 steps at once. */

#define SIDE 16
#define WORD_BYTES sizeof(fv_word)

/* The tile intrinsics do not tell the compiler that they touch memory. */
INLINE void memory_fence(void) {
    __asm__ volatile("" ::: "memory");
}

INLINE void begin_products(void) {
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE, SIDE}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes)); /* GCC's intrinsic claims to read only 8 bytes */
}

INLINE void end_products(void) {
    _tile_release();
}

typedef struct tile_operands {
    const fv_word *rows;
    size_t row_stride;
    const fv_word *panel;
    int steps;
    float *out;
    size_t out_stride;
    bool accumulate;
    const fv_word *ahead; /* to prefetch, `lines_ahead` cache lines with each 16 steps */
    size_t lines_ahead;
} tile_operands;

/* out[16 or 32, PANEL_WIDTH] (+)= rows * panel. The rows are loaded with the hint that keeps them from
 * pushing the panel out of the first-level cache. */
INLINE void multiply_tile(const bool tall, tile_operands t) {
    float *lower = t.out + SIDE * t.out_stride;
    const size_t out_bytes = t.out_stride * sizeof(float), row_bytes = t.row_stride * WORD_BYTES;
    memory_fence();
    if (t.accumulate) {
        _tile_loadd(0, t.out, out_bytes);
        _tile_loadd(1, t.out + SIDE, out_bytes);
    } else {
        _tile_zero(0);
        _tile_zero(1);
    }
    if (t.accumulate && tall) {
        _tile_loadd(2, lower, out_bytes);
        _tile_loadd(3, lower + SIDE, out_bytes);
    } else {
        _tile_zero(2);
        _tile_zero(3);
    }
    for (size_t step = 0; step < (size_t)t.steps; step += SIDE) {
        const fv_word *b = t.panel + (1 + step) * PANEL_WIDTH;
        _tile_stream_loadd(4, t.rows + step, row_bytes);
        _tile_loadd(6, b, PANEL_WIDTH * WORD_BYTES);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b + SIDE, PANEL_WIDTH * WORD_BYTES);
        _tile_dpbf16ps(1, 4, 7);
        if (tall) {
            _tile_stream_loadd(5, t.rows + SIDE * t.row_stride + step, row_bytes);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
        }
        for (size_t line = 0; line < t.lines_ahead; line++, t.ahead += CACHE_LINE_WORDS)
            __builtin_prefetch(t.ahead, 0, 2);
    }
    _tile_stored(0, t.out, out_bytes);
    _tile_stored(1, t.out + SIDE, out_bytes);
    if (tall) {
        _tile_stored(2, lower, out_bytes);
        _tile_stored(3, lower + SIDE, out_bytes);
    }
    memory_fence();
}

/* All rows against one panel. */
INLINE void multiply_rows(int rows, tile_operands t) {
    for (; rows > SIDE; rows -= TILE_ROWS) {
        multiply_tile(true, t);
        t.rows += TILE_ROWS * t.row_stride;
        t.out += TILE_ROWS * t.out_stride;
        if (t.ahead)
            t.ahead += t.lines_ahead * CACHE_LINE_WORDS * (t.steps / SIDE);
    }
    if (rows > 0)
        multiply_tile(false, t);
}

static void multiply(const fv_product *product) {
    const size_t tiles = fv_ceil_div(product->row_count, TILE_ROWS);
    const size_t lines = fv_ceil_div(fv_panel_words(PANEL_WIDTH, SIDE), tiles * CACHE_LINE_WORDS);
    begin_products();
    for (int index = 0; index < product->panel_count; index++)
        multiply_rows(product->row_count,
                      (tile_operands){product->rows, FV_DEPTH_BLOCK / VALUES_PER_WORD,
                                      product->panels + index * product->panel_stride, product->steps,
                                      product->tile + (size_t)index * PANEL_WIDTH, FV_TILE_STRIDE,
                                      product->accumulate, fv_panel_after(product, index), lines});
    end_products();
}

static void score(const fv_head_block *keys, const fv_word *panel, int head_size, float *scores) {
    const int steps = steps_for(head_size);
    multiply_rows(keys->rows,
                  (tile_operands){keys->keys, steps, panel, steps, scores, PANEL_WIDTH, false, NULL, 0});
}

/* A tile's rows must be contiguous, so here values are [head_size, steps]. */
static void pack_values(const float *values, size_t stride, int head_size, const fv_head_block *block) {
    const int steps = steps_for(block->rows);
    FOR_VECTORS(head_size, {
        for (int step = 0; step < steps; step++) {
            const int key = 2 * step;
            const floats first = key < block->rows ? get(values + key * stride + at, lanes) : splat(0);
            const floats second =
                key + 1 < block->rows ? get(values + (key + 1) * stride + at, lanes) : splat(0);
            const words pairs = make_words(first, second, splat(1));
            for (int lane = 0; lane < lanes; lane++)
                block->values[(at + lane) * steps + step] = pairs[lane];
        }
    });
}

static void add_values(const fv_head_block *keys, const fv_word *weights, int head_size, float *sum_rows) {
    const int steps = steps_for(keys->rows);
    multiply_rows(head_size,
                  (tile_operands){keys->values, steps, weights, steps, sum_rows, PANEL_WIDTH, true, NULL, 0});
}
