/* The register tile on bytes, and a linear step's product. */

typedef struct byte_operands {
    const fv_word *rows; /* word `step` of row `row` is at row * row_stride + step * step_stride */
    size_t row_stride, step_stride;
    const fv_word *panel; /* its first step */
    int steps;
    bool rows_are_signed;
    const fv_word *ahead; /* to prefetch, TILE_ROWS words with each step; or NULL */
} byte_operands;

/* tile[row] = start + rows * panel. `rows`, the row stride and the flag are constants where this is inlined.
 */
INLINE void sum_bytes(const int rows, byte_operands t, const ints start[2], ints tile[TILE_ROWS][2]) {
    FV_UNROLL
    for (int row = 0; row < rows; row++) {
        tile[row][0] = start[0];
        tile[row][1] = start[1];
    }
    const fv_word *end = t.panel + t.steps * PANEL_WIDTH;
    const bool prefetches = t.row_stride > 1;
    do {
        const words sides[2] = {(words)load(t.panel), (words)load(t.panel + LANES)};
        if (prefetches) {
            __builtin_prefetch(t.ahead, 0, 3);
            t.ahead += TILE_ROWS;
        }
        FV_UNROLL
        for (int row = 0; row < rows; row++) {
            const words broadcast = t.rows[row * t.row_stride] + (words){0};
            FV_UNROLL
            for (int side = 0; side < 2; side++)
                tile[row][side] = t.rows_are_signed
                                      ? add_byte_products(tile[row][side], sides[side], broadcast)
                                      : add_byte_products(tile[row][side], broadcast, sides[side]);
        }
        t.rows += t.step_stride;
        t.panel += PANEL_WIDTH;
    } while (t.panel < end);
}

INLINE ints cancelled_offset(const fv_word *panel, int steps, int side) {
    return (ints)load(panel + (1 + steps) * PANEL_WIDTH + side * LANES);
}

/* out[rows, PANEL_WIDTH] (+)= tile * units */
INLINE void store_tile(const int rows, ints tile[TILE_ROWS][2], const float *row_units, const fv_word *panel,
                       float *out, size_t stride, const bool accumulate) {
    FV_UNROLL
    for (int row = 0; row < rows; row++) {
        const floats unit = splat(row_units[row]);
        FV_UNROLL
        for (int side = 0; side < 2; side++) {
            float *to = out + row * stride + side * LANES;
            const floats x = __builtin_convertvector(tile[row][side], floats) * load(panel + side * LANES);
            store(to, accumulate ? multiply_add(x, unit, load(to)) : x * unit);
        }
    }
}

/* As in product.h. Rows pass twice as fast here, so the next tile's are fetched too. */
INLINE void multiply_panels(const fv_product *product, const bool accumulate) {
    const size_t row_stride = FV_DEPTH_BLOCK / VALUES_PER_WORD;
    const size_t tiles = fv_ceil_div(product->row_count, TILE_ROWS), rows = tiles * TILE_ROWS;
    const int steps = product->steps;
    const size_t lines_per_tile =
        fv_ceil_div(fv_panel_words(PANEL_WIDTH, steps + OFFSET_STEPS), tiles * CACHE_LINE_WORDS);
    for (int index = 0; index < product->panel_count; index++) {
        const fv_word *panel = product->panels + index * product->panel_stride;
        const fv_word *ahead = fv_panel_after(product, index);
        for (size_t row = 0; row < rows; row += TILE_ROWS) {
            float *out = product->tile + row * FV_TILE_STRIDE + (size_t)index * PANEL_WIDTH;
            ahead = prefetch_for_tile(ahead, lines_per_tile, out);
            const size_t next_row = row + TILE_ROWS < rows ? row + TILE_ROWS : 0;
            const ints start[2] = {cancelled_offset(panel, steps, 0), cancelled_offset(panel, steps, 1)};
            ints tile[TILE_ROWS][2];
            sum_bytes(TILE_ROWS,
                      (byte_operands){product->rows + row * row_stride, row_stride, 1, panel + PANEL_WIDTH,
                                      steps, false, product->rows + next_row * row_stride},
                      start, tile);
            store_tile(TILE_ROWS, tile, product->row_units + row, panel, out, FV_TILE_STRIDE, accumulate);
        }
    }
}

static void multiply(const fv_product *product) {
    if (product->accumulate)
        multiply_panels(product, true);
    else
        multiply_panels(product, false);
}
