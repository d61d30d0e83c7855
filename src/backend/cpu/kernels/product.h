/* A tile from its operands to memory, and the matrix product made of tiles. */

#define CACHE_LINE_WORDS 16

typedef struct tile_operands {
    const fv_word *rows; /* word `step` of row `row` is at row * row_stride + step * step_stride */
    size_t row_stride, step_stride;
    const float *row_units;
    const fv_word *panel;
    int steps;
    float *out;
    size_t out_stride;
    bool accumulate;
} tile_operands;

/* out[rows, PANEL_WIDTH] (+)= rows * panel. `rows` and the strides are constants where this is inlined. */
INLINE void multiply_tile(const int rows, const tile_operands t) {
    sums tile[TILE_ROWS][2];
    sum_tile(rows, t.rows, t.row_stride, t.step_stride, t.panel + PANEL_WIDTH, t.steps, tile);
    FV_UNROLL
    for (int row = 0; row < rows; row++) {
        FV_UNROLL
        for (int side = 0; side < 2; side++) {
            float *out = t.out + row * t.out_stride + side * LANES;
            floats x = sums_to_floats(tile[row][side]);
            if (HAS_UNITS) {
                const floats unit = splat(t.row_units[row]);
                x *= load(t.panel + side * LANES);
                x = t.accumulate ? multiply_add(x, unit, load(out)) : x * unit;
            } else if (t.accumulate) {
                x += load(out);
            }
            store(out, x);
        }
    }
}

/* A panel stays in the first-level cache while the rows pass by. Meanwhile the next one is fetched. */
INLINE void multiply_panels(const fv_product *product, const bool accumulate) {
    const size_t row_stride = FV_DEPTH_BLOCK / VALUES_PER_WORD;
    const size_t tiles = fv_ceil_div(product->row_count, TILE_ROWS);
    const size_t lines_per_tile =
        fv_ceil_div(fv_panel_words(PANEL_WIDTH, product->steps), tiles * CACHE_LINE_WORDS);
    for (int index = 0; index < product->panel_count; index++) {
        const fv_word *panel = product->panels + index * product->panel_stride;
        const fv_word *ahead =
            index + 1 < product->panel_count ? panel + product->panel_stride : product->next_panel;
        for (size_t row = 0; row < tiles * TILE_ROWS; row += TILE_ROWS) {
            float *out = product->tile + row * FV_TILE_STRIDE + (size_t)index * PANEL_WIDTH;
            for (size_t line = 0; line < lines_per_tile; line++, ahead += CACHE_LINE_WORDS)
                __builtin_prefetch(ahead, 0, 2);
            FV_UNROLL
            for (int i = 0; i < TILE_ROWS; i++)
                for (int line = 0; line < PANEL_WIDTH; line += CACHE_LINE_WORDS)
                    __builtin_prefetch(out + (size_t)i * FV_TILE_STRIDE + line, 0, 3);
            multiply_tile(TILE_ROWS, (tile_operands){product->rows + row * row_stride, row_stride, 1,
                                                     product->row_units + row, panel, product->steps, out,
                                                     FV_TILE_STRIDE, accumulate});
        }
    }
}

static void multiply(const fv_product *product) {
    if (product->accumulate)
        multiply_panels(product, true);
    else
        multiply_panels(product, false);
}
