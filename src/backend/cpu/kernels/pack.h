/* Float32 to words. */

/* The norms of a row and of a column in units. Their product, with room for rounding, is below 2^31. */
#define ROW_NORM 32750.0f
#define COLUMN_NORM 65500.0f
#define COLUMN_PEAK 32700.0f

/* A NaN passes through these into the unit, and from there into every result. */
INLINE floats row_unit(floats squares) {
    return larger(splat(SMALLEST_UNIT), square_root(squares) * (1 / ROW_NORM));
}

INLINE floats column_unit(floats squares, floats peak) {
    return larger(peak * (1 / COLUMN_PEAK), square_root(squares) * (1 / COLUMN_NORM));
}

INLINE void store_words(const float *values, int count, floats factor, fv_word *to) {
    FOR_VECTORS(count, store_run(to + at / VALUES_PER_WORD, get(values + at, lanes), factor));
    for (int at = (int)fv_round_up(count, LANES); at < steps_for(count) * VALUES_PER_WORD; at += LANES)
        store_run(to + at / VALUES_PER_WORD, splat(0), factor);
}

static void pack_row(const float *values, int count, fv_word *to, float *unit) {
    *unit = HAS_UNITS ? row_unit(splat(sum_squares(values, count, 0)))[0] : 1;
    store_words(values, count, splat(1 / *unit), to);
}

static void pack_keys(float *values, size_t stride, int head_size, const fv_head_block *block) {
    for (size_t key = 0; key < (size_t)block->rows; key++)
        pack_row(values + key * stride, head_size, block->keys + key * steps_for(head_size),
                 block->key_units + key);
}

INLINE float peak_of(const float *values, int count) {
    floats peaks = splat(SMALLEST_UNIT * COLUMN_PEAK);
    FOR_VECTORS(count, peaks = larger(peaks, magnitude(get(values + at, lanes))));
    float peak = 0;
    for (int lane = 0; lane < LANES; lane++)
        peak = FV_MAX(peak, peaks[lane]);
    return peak;
}

static void pack_panel(const float *values, size_t stride, int rows, int depth, fv_word *panel) {
    const int steps = steps_for(depth);
    if (rows < PANEL_WIDTH)
        memset(panel, 0, fv_panel_words(PANEL_WIDTH, steps) * sizeof *panel);
    for (int column = 0; column < rows; column++, values += stride) {
        float unit = 1;
        if (HAS_UNITS)
            unit = column_unit(splat(sum_squares(values, depth, 0)), splat(peak_of(values, depth)))[0];
        fv_word run[FV_DEPTH_BLOCK];
        store_words(values, depth, splat(1 / unit), run);
        memcpy(panel + column, &unit, sizeof unit);
        for (int step = 0; step < steps; step++)
            panel[(1 + step) * PANEL_WIDTH + column] = run[step];
    }
}
