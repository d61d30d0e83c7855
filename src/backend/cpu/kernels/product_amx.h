/* The functions of product.h and attend.h on AMX. Rows and panels already have the layout that its tiles
 * load.
 *
 * The usual kernel keeps all eight tile registers live, for a 32x32 result. But they are renamed like any
 * others, and on Sapphire Rapids a core at times, probably while its other hyper-thread is busy, behaves as
 * if it had only ten physical ones, of which a zeroed tile takes none. That kernel then runs at a quarter of
 * its rate. So the result here is 16x32, in tiles 0 and 1, and operands are zeroed after their last use. */

#define SIDE 16
#define WORD_BYTES sizeof(fv_word)

/* GCC's intrinsics for these pass the stride as a long, which on Windows is too short for an address. */
#define TILE_ADDRESS(base, stride) "r"((const void *)(base)), "r"((int64_t)(stride))
#define LOAD_TILE(tile, ...) __asm__ volatile("tileloadd (%0,%1,1),%%tmm" #tile : : TILE_ADDRESS(__VA_ARGS__))
#define STREAM_TILE(tile, ...)                                                                               \
    __asm__ volatile("tileloaddt1 (%0,%1,1),%%tmm" #tile : : TILE_ADDRESS(__VA_ARGS__))
#define STORE_TILE(tile, ...)                                                                                \
    __asm__ volatile("tilestored %%tmm" #tile ",(%0,%1,1)" : : TILE_ADDRESS(__VA_ARGS__) : "memory")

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

INLINE void start_result(const float *out, size_t stride, bool accumulate) {
    memory_fence();
    if (accumulate) {
        LOAD_TILE(0, out, stride * sizeof *out);
        LOAD_TILE(1, out + SIDE, stride * sizeof *out);
    } else {
        _tile_zero(0);
        _tile_zero(1);
    }
}

/* result += 16 steps of rows * panel. The rows are loaded with the hint that keeps them from pushing the
 * panel out of the first-level cache. */
INLINE void add_tile_products(const fv_word *rows, size_t row_stride, const fv_word *panel, int step) {
    const fv_word *columns = panel + (1 + (size_t)step) * PANEL_WIDTH;
    STREAM_TILE(2, rows + step, row_stride * WORD_BYTES);
    LOAD_TILE(3, columns, PANEL_WIDTH * WORD_BYTES);
    _tile_dpbf16ps(0, 2, 3);
    _tile_zero(3);
    LOAD_TILE(3, columns + SIDE, PANEL_WIDTH * WORD_BYTES);
    _tile_dpbf16ps(1, 2, 3);
    _tile_zero(2);
    _tile_zero(3);
}

INLINE void store_result(float *out, size_t stride) {
    STORE_TILE(0, out, stride * sizeof *out);
    STORE_TILE(1, out + SIDE, stride * sizeof *out);
    memory_fence();
}

/* Memory to bring into the second-level cache, a few lines at a time, as a burst would stall the tile loads.
 */
typedef struct prefetcher {
    const fv_word *next, *end;
    size_t lines; /* at a time */
} prefetcher;

INLINE prefetcher prefetch_over(const fv_word *start, size_t count, size_t times) {
    return (prefetcher){start, start ? start + count : NULL, fv_ceil_div(count, times * CACHE_LINE_WORDS)};
}

INLINE void prefetch_some(prefetcher *ahead) {
    for (size_t line = 0; line < ahead->lines && ahead->next < ahead->end; line++) {
        __builtin_prefetch(ahead->next, 0, 2);
        ahead->next += CACHE_LINE_WORDS;
    }
}

/* A panel stays in the first-level cache while the rows pass by. Meanwhile the next panel is fetched, and a
 * share of the next rows. */
static void multiply(const fv_product *product) {
    const size_t row_stride = FV_DEPTH_BLOCK / VALUES_PER_WORD, rows = fv_round_up(product->row_count, SIDE);
    const size_t times = rows / SIDE * (product->steps / SIDE);
    prefetcher next_rows =
        prefetch_over(product->next_rows, product->row_count * row_stride, times * product->panel_count);
    begin_products();
    for (int index = 0; index < product->panel_count; index++) {
        const fv_word *panel = product->panels + index * product->panel_stride;
        const size_t column = (size_t)index * PANEL_WIDTH;
        prefetcher next_panel =
            prefetch_over(fv_panel_after(product, index), fv_panel_words(PANEL_WIDTH, product->steps), times);
        for (size_t row = 0; row < rows; row += SIDE) {
            float *out = product->tile + row * FV_TILE_STRIDE + column;
            start_result(out, FV_TILE_STRIDE, product->accumulate);
            for (int step = 0; step < product->steps; step += SIDE) {
                add_tile_products(product->rows + row * row_stride, row_stride, panel, step);
                prefetch_some(&next_panel);
                prefetch_some(&next_rows);
                /* Two rows of the destination, in each of the first eight rounds. */
                for (int i = step / 8; product->destination && i < step / 8 + 2 && i < SIDE; i++)
                    for (int line = 0; line < PANEL_WIDTH; line += CACHE_LINE_WORDS)
                        __builtin_prefetch(product->destination + (row + i) * product->destination_stride +
                                               column + line,
                                           0, 2);
            }
            store_result(out, FV_TILE_STRIDE);
        }
    }
    end_products();
}

/* ---- Attention: scores are [keys, queries] and sums [head, queries], as in attend.h ---- */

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

/* Of the SIDE keys from `key` on. */
INLINE void score_tile(const fv_head_block *keys, size_t key, const fv_word *panel, int head_size,
                       float *scores) {
    const int steps = steps_for(head_size);
    start_result(NULL, 0, false);
    for (int step = 0; step < steps; step += SIDE)
        add_tile_products(keys->keys + key * steps, steps, panel, step);
    store_result(scores, PANEL_WIDTH);
}

/* One panel's scores on their way to weights. */
typedef struct exponentiation {
    floats maximum[2], total[2];
    const float *scores;
    fv_word *weights;
    int keys_left, steps_left;
    prefetcher next_block;
} exponentiation;

INLINE void exponentiate(exponentiation *work, int steps) {
    for (; steps > 0 && work->steps_left > 0; steps--, work->steps_left--, work->keys_left -= 2) {
        FV_UNROLL
        for (int side = 0; side < 2; side++) {
            const float *at = work->scores + side * LANES;
            floats first = exponential(load(at) - work->maximum[side]);
            floats second = exponential(load(at + PANEL_WIDTH) - work->maximum[side]);
            if (__builtin_expect(work->keys_left < 2, 0)) {
                first = work->keys_left > 0 ? first : splat(0);
                second = splat(0);
            }
            work->total[side] += first + second;
            store(work->weights + side * LANES, (floats)make_words(first, second, splat(1)));
        }
        work->scores += 2 * PANEL_WIDTH;
        work->weights += PANEL_WIDTH;
        prefetch_some(&work->next_block);
    }
}

static void add_values(const fv_head_block *keys, const fv_word *weights, int head_size, float *sum_rows) {
    const int steps = steps_for(keys->rows);
    for (size_t row = 0; row < (size_t)head_size; row += SIDE) {
        start_result(sum_rows + row * PANEL_WIDTH, PANEL_WIDTH, true);
        for (int step = 0; step < steps; step += SIDE)
            add_tile_products(keys->values + row * steps, steps, weights, step);
        store_result(sum_rows + row * PANEL_WIDTH, PANEL_WIDTH);
    }
}

/* bf16 has the range for weights far above 1, so the first block's maximum serves until a score passes it by
 * this many powers of two. */
#define HEADROOM 60

/* Scores become weights one tile behind the products, and so stay in the first-level cache. False if the
 * maxima may have to rise. */
INLINE bool weigh_at_once(const fv_head_block *keys, const fv_word *panel, int head_size, float *scores,
                          exponentiation *work) {
    const size_t tiles = fv_ceil_div(keys->rows, SIDE), tile_floats = SIDE * PANEL_WIDTH, ring = 4;
    for (size_t tile = 0; tile <= tiles; tile++) {
        if (tile < tiles)
            score_tile(keys, tile * SIDE, panel, head_size, scores + tile % ring * tile_floats);
        work->scores = scores + (tile + ring - 1) % ring * tile_floats;
        exponentiate(work, tile ? SIDE / 2 : 0);
    }
    exponentiate(work, SIDE / 2); /* the padding of the last tile of weights */
    return !any_larger(larger(work->total[0], work->total[1]), splat((float)(1ULL << (HEADROOM - 1))));
}

static void attend(const fv_head_block *queries, const fv_head_block *keys, int head_size, bool first,
                   fv_softmax *softmax) {
    const size_t panels = fv_ceil_div(queries->rows, PANEL_WIDTH);
    const int steps = steps_for(keys->rows);
    const size_t panel_words = fv_panel_words(PANEL_WIDTH, steps_for(head_size));
    const size_t panel_sums = fv_sum_rows(head_size) * PANEL_WIDTH;
    const size_t keys_and_values = (size_t)(keys->values - keys->keys) + (size_t)head_size * steps;
    exponentiation work = {.next_block = prefetch_over(keys->next_keys, keys_and_values, panels * steps)};
    if (first)
        memset(softmax->sums, 0, panels * panel_sums * sizeof(float));
    begin_products();
    for (size_t i = 0; i < panels; i++) {
        float *sum_rows = softmax->sums + i * panel_sums, *totals = softmax->total + i * PANEL_WIDTH;
        const fv_word *panel = queries->queries + i * panel_words;
        const float *maxima = softmax->maximum + i * PANEL_WIDTH;
        const exponentiation fresh = {.scores = softmax->scores,
                                      .weights = softmax->weights + PANEL_WIDTH,
                                      .keys_left = keys->rows,
                                      .steps_left = steps,
                                      .next_block = work.next_block};
        work = fresh;
        FV_UNROLL
        for (int side = 0; side < 2; side++)
            work.maximum[side] = first ? splat(-INFINITY) : load(maxima + side * LANES);
        if (first || !weigh_at_once(keys, panel, head_size, softmax->scores, &work)) {
            const floats before[] = {work.maximum[0], work.maximum[1]};
            work = fresh;
            for (size_t key = 0; key < (size_t)keys->rows; key += SIDE)
                score_tile(keys, key, panel, head_size, softmax->scores + key * PANEL_WIDTH);
            FV_UNROLL
            for (int side = 0; side < 2; side++) {
                const floats highest = highest_score(softmax->scores + side * LANES, keys->rows);
                /* The others' stay, so that a query does not depend on its neighbours. */
                const __mmask16 rises = _mm512_cmp_ps_mask(highest, before[side] + HEADROOM, _CMP_NLE_UQ);
                work.maximum[side] = raise_maximum(softmax, (int)i * PANEL_WIDTH + side * LANES,
                                                   _mm512_mask_blend_ps(rises, before[side], highest),
                                                   head_size, first, sum_rows + side * LANES);
            }
            exponentiate(&work, steps);
        }
        store(totals, load(totals) + work.total[0]);
        store(totals + LANES, load(totals + LANES) + work.total[1]);
        add_values(keys, softmax->weights, head_size, sum_rows);
    }
    end_products();
}
