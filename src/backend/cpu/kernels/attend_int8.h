/* attend.h on bytes. A score's 36 dot products leave room for little else, so the softmax takes five
 * instructions for each vector. */

/* Sums start at the bits of ROUNDER, and so end as the float32 ROUNDER + sum with no conversion. */
_Static_assert(FV_MAX_HEAD_SIZE * 127 * 127 < 1 << 22, "a score must stay inside ROUNDER's mantissa");

static void score(const fv_head_block *keys, const fv_word *panel, int steps, float *scores,
                  floats highest[2]) {
    const ints start[2] = {cancelled_offset(panel, steps, 0) + (ints)splat(ROUNDER),
                           cancelled_offset(panel, steps, 1) + (ints)splat(ROUNDER)};
    const fv_word *rows = keys->keys;
    highest[0] = highest[1] = splat(0);
    for (int left = keys->rows; left > 0; left -= TILE_ROWS, rows += TILE_ROWS * steps) {
        ints tile[TILE_ROWS][2];
        sum_bytes(TILE_ROWS, (byte_operands){rows, 1, TILE_ROWS, panel + PANEL_WIDTH, steps, false, NULL},
                  start, tile);
        floats best[2] = {highest[0], highest[1]};
        FV_UNROLL
        for (int row = 0; row < TILE_ROWS; row++) {
            FV_UNROLL
            for (int side = 0; side < 2; side++, scores += LANES) {
                store(scores, (floats)tile[row][side]);
                best[side] = larger(best[side], (floats)tile[row][side]);
            }
        }
        highest[0] = best[0];
        highest[1] = best[1];
    }
}

/* A number read as the bits of a float32 is 2^(number / 2^23 - 127), with straight lines between the powers
 * of two. That is within 3%, and costs less accuracy than rounding the weights to bytes does. Whatever falls
 * out of range below ends up negative, and is clamped to 0. */
INLINE words weigh_step(const float *scores, floats slope, floats intercept, const int keys) {
    ints weights[VALUES_PER_WORD] = {{0}};
    FV_UNROLL
    for (int key = 0; key < VALUES_PER_WORD; key++)
        if (key < keys)
            weights[key] = nearest_ints(
                (floats)nearest_ints(multiply_add(load(scores + key * PANEL_WIDTH), slope, intercept)));
    return join_bytes(weights);
}

/* Turns one vector of queries' scores into bytes, the highest of this block into 255. Returns their total. */
INLINE floats weigh(const float *scores, int keys, floats unit, floats highest, fv_word *to) {
    /* The intercept is rounded by up to one unit of the scores, which must not make every weight 0. */
    const floats slope = smaller(unit, splat(1)) * (float)(1 << 23);
    const floats intercept = multiply_add(-highest, slope, __builtin_convertvector((ints)splat(255), floats));
    const words ones = (words){0} + 0x01010101;
    ints total = {0};
    for (; keys > 0; keys -= VALUES_PER_WORD, scores += VALUES_PER_WORD * PANEL_WIDTH, to += PANEL_WIDTH) {
        const words weights = __builtin_expect(keys >= VALUES_PER_WORD, 1)
                                  ? weigh_step(scores, slope, intercept, VALUES_PER_WORD)
                                  : weigh_step(scores, slope, intercept, keys);
        store(to, (floats)weights);
        total = add_byte_products(total, weights, ones);
    }
    return __builtin_convertvector(total, floats);
}

INLINE void add_value_rows(const int rows, const fv_head_block *keys, int row, const fv_word *weights,
                           int head_size, float *sum_rows) {
    const ints start[2] = {{0}};
    ints tile[TILE_ROWS][2];
    sum_bytes(rows,
              (byte_operands){keys->values + row, 1, head_size, weights + PANEL_WIDTH, steps_for(keys->rows),
                              true, NULL},
              start, tile);
    store_tile(rows, tile, keys->value_units + row, weights, sum_rows + row * PANEL_WIDTH, PANEL_WIDTH, true);
}

static void add_values(const fv_head_block *keys, const fv_word *weights, int head_size, float *sum_rows) {
    const int third = TILE_ROWS / 3;
    for (int row = 0; row < head_size; row += TILE_ROWS)
        if (head_size - row > 2 * third)
            add_value_rows(TILE_ROWS, keys, row, weights, head_size, sum_rows);
        else if (head_size - row > third)
            add_value_rows(2 * third, keys, row, weights, head_size, sum_rows);
        else
            add_value_rows(third, keys, row, weights, head_size, sum_rows);
}

static void attend(const fv_head_block *queries, const fv_head_block *keys, int head_size, bool first,
                   fv_softmax *softmax) {
    const int steps = steps_for(head_size);
    const fv_word *panel = queries->queries;
    for (int query = 0; query < queries->rows; query += PANEL_WIDTH) {
        float *sum_rows = softmax->sums + query * fv_sum_rows(head_size);
        if (first)
            memset(sum_rows, 0, fv_sum_rows(head_size) * PANEL_WIDTH * sizeof *sum_rows);
        floats highest[2];
        score(keys, panel, steps, softmax->scores, highest);
        for (int lane = 0; lane < PANEL_WIDTH; lane += LANES) {
            const floats unit = load(panel + lane) * keys->key_units[0], own = highest[lane / LANES];
            const floats total =
                weigh(softmax->scores + lane, keys->rows, unit, own, softmax->weights + PANEL_WIDTH + lane);
            const floats top = (own - ROUNDER) * unit;
            const floats peak = raise_peak(softmax, query + lane, top, head_size, first, sum_rows + lane);
            const floats weight_unit = exponential(top - peak);
            store(softmax->weights + lane, weight_unit);
            store(softmax->total + query + lane,
                  multiply_add(total, weight_unit, load(softmax->total + query + lane)));
        }
        add_values(keys, softmax->weights, head_size, sum_rows);
        panel += fv_panel_words(PANEL_WIDTH, steps + OFFSET_STEPS);
    }
}
