/* vpmaddwd multiplies two neighbouring samples by two 16-bit weights and adds them. A weight has 22 bits, so
 * its halves get a sum each; high * 65536 + low is then the exact sum, even where the parts wrap around.
 *
 * Going down, the neighbours are two rows, interleaved on the fly. Going across, eight rows are first
 * transposed into the eight lanes: all lanes then share their weights, and the loop has no shuffle. */
#include <immintrin.h>
#include <string.h>

#include "base/arith.h"
#include "image/resample.h"

#define ROWS 8   /* one in each 32-bit lane */
#define GROUP 4  /* pixels that are transposed together */
#define CHUNK 64 /* outputs for each transposed stretch, which should stay in the first-level cache */

/* Sums kept as __m256i, whose lanes are 64-bit to GCC, cost a register move in every step. */
typedef uint32_t lanes __attribute__((vector_size(32)));

typedef struct split {
    lanes low, high;
} split;

/* Two neighbouring pixels of eight rows, as 16-bit samples. */
typedef struct pixel_pair {
    __m256i channels[3];
} pixel_pair;

static inline split zero_sum(void) {
    return (split){(lanes)_mm256_set1_epi32(FV_TAP_HALF), {0}};
}

static inline split broadcast(const fv_tap_pair *pair) {
    int32_t low, high;
    memcpy(&low, pair->low, sizeof(low));
    memcpy(&high, pair->high, sizeof(high));
    return (split){(lanes)_mm256_set1_epi32(low), (lanes)_mm256_set1_epi32(high)};
}

static inline void accumulate(split *sum, __m256i samples, split weights) {
    sum->low += (lanes)_mm256_madd_epi16(samples, (__m256i)weights.low);
    sum->high += (lanes)_mm256_madd_epi16(samples, (__m256i)weights.high);
}

static inline __m256i finish(split sum) {
    return _mm256_srai_epi32((__m256i)(sum.low + (sum.high << 16)), FV_TAP_BITS);
}

/* Each half of the result holds four bytes of a, then of b, c and d. Packing clamps them. */
static inline __m256i to_bytes(split a, split b, split c, split d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(finish(a), finish(b)),
                               _mm256_packs_epi32(finish(c), finish(d)));
}

static inline __m256i widen_low(__m256i bytes) {
    return _mm256_unpacklo_epi8(bytes, _mm256_setzero_si256());
}

static inline __m256i widen_high(__m256i bytes) {
    return _mm256_unpackhi_epi8(bytes, _mm256_setzero_si256());
}

static inline __m256i shuffle_halves(__m256i bytes, __m128i order) {
    return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}

static const fv_tap_pair *pairs_of(const fv_taps *taps, int output) {
    return taps->pairs + (size_t)output * (taps->stride / 2);
}

/* ---- Down ---- */

static inline __m256i vertical_32(const uint8_t *source, size_t stride, fv_window window,
                                  const fv_tap_pair *pairs) {
    split a = zero_sum(), b = a, c = a, d = a;
    const int last = window.first + window.count - 1;
    for (int y = window.first & ~1; y <= last; y += 2) {
        const split weights = broadcast(pairs++);
        const __m256i upper = _mm256_loadu_si256((const __m256i *)(source + y * stride));
        /* A row past the window weighs nothing, and may not exist. */
        const __m256i lower = _mm256_loadu_si256((const __m256i *)(source + FV_MIN(y + 1, last) * stride));
        const __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
        accumulate(&a, widen_low(left), weights);
        accumulate(&b, widen_high(left), weights);
        accumulate(&c, widen_low(right), weights);
        accumulate(&d, widen_high(right), weights);
    }
    return to_bytes(a, b, c, d);
}

static void vertical(const fv_pass *pass, int begin, int end, void *work) {
    const size_t size = (size_t)pass->width * 3;
    if (size < sizeof(__m256i)) {
        fv_resampler_portable.vertical(pass, begin, end, work);
        return;
    }
    for (int y = begin; y < end; y++) {
        const fv_window window = pass->taps->windows[y];
        const fv_tap_pair *pairs = pairs_of(pass->taps, y);
        uint8_t *target = pass->target + y * pass->target_stride;
        for (size_t x = 0; x < size; x += sizeof(__m256i)) {
            const size_t at = FV_MIN(x, size - sizeof(__m256i)); /* the last step overlaps the one before */
            _mm256_storeu_si256((__m256i *)(target + at),
                                vertical_32(pass->source + at, pass->source_stride, window, pairs));
        }
    }
}

/* ---- Across ---- */

/* Rows r and r + 4, with the four pixels of each as RR GG BB RR GG BB. */
static inline __m256i load_rows(const uint8_t *source, size_t stride) {
    const __m256i bytes =
        _mm256_loadu2_m128i((const __m128i *)(source + 4 * stride), (const __m128i *)source);
    return shuffle_halves(bytes, _mm_setr_epi8(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11, -1, -1, -1, -1));
}

/* Reads 16 bytes of each of eight rows, and uses 12. */
static inline void transpose_group(const uint8_t *source, size_t stride, pixel_pair *pairs) {
    const __m256i r0 = load_rows(source, stride), r1 = load_rows(source + stride, stride);
    const __m256i r2 = load_rows(source + 2 * stride, stride), r3 = load_rows(source + 3 * stride, stride);
    const __m256i front01 = _mm256_unpacklo_epi16(r0, r1), front23 = _mm256_unpacklo_epi16(r2, r3);
    const __m256i red_green = _mm256_unpacklo_epi32(front01, front23);
    const __m256i blue_red = _mm256_unpackhi_epi32(front01, front23);
    const __m256i green_blue =
        _mm256_unpacklo_epi32(_mm256_unpackhi_epi16(r0, r1), _mm256_unpackhi_epi16(r2, r3));
    pairs[0] = (pixel_pair){{widen_low(red_green), widen_high(red_green), widen_low(blue_red)}};
    pairs[1] = (pixel_pair){{widen_high(blue_red), widen_low(green_blue), widen_high(green_blue)}};
}

/* Pixels [x, end) of `rows` rows from y on. At the edges a group goes through a padded copy. */
static void transpose(const fv_pass *pass, int y, int rows, int x, int end, pixel_pair *pairs) {
    const size_t stride = pass->source_stride, size = (size_t)pass->taps->span * 3;
    const uint8_t *source = pass->source + y * stride;
    for (size_t at = (size_t)x * 3; at < (size_t)end * 3; at += GROUP * 3, pairs += GROUP / 2) {
        if (rows == ROWS && at + sizeof(__m128i) <= size) {
            transpose_group(source + at, stride, pairs);
            continue;
        }
        uint8_t padded[ROWS][sizeof(__m128i)] = {{0}};
        for (int r = 0; r < rows; r++)
            memcpy(padded[r], source + r * stride + at, FV_MIN(sizeof(padded[r]), size - at));
        transpose_group((const uint8_t *)padded, sizeof(padded[0]), pairs);
    }
}

/* One output pixel of eight rows: each lane is R, G, B and a spare byte. */
static inline __m256i horizontal_pixel(const pixel_pair *pixels, const fv_tap_pair *pairs, int count) {
    split red = zero_sum(), green = red, blue = red;
    for (int i = 0; i < count; i++) {
        const split weights = broadcast(&pairs[i]);
        accumulate(&red, pixels[i].channels[0], weights);
        accumulate(&green, pixels[i].channels[1], weights);
        accumulate(&blue, pixels[i].channels[2], weights);
    }
    return shuffle_halves(to_bytes(red, green, blue, blue),
                          _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

static inline void store_rows(__m256i pixels, uint8_t *target, size_t stride) {
    pixels = shuffle_halves(pixels, _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    _mm256_storeu2_m128i((__m128i *)(target + 4 * stride), (__m128i *)target, pixels);
}

/* Writes 16 bytes to each of eight rows, of which 12 count. */
static inline void store_group(const __m256i *pixels, uint8_t *target, size_t stride) {
    const __m256i upper01 = _mm256_unpacklo_epi32(pixels[0], pixels[1]);
    const __m256i lower01 = _mm256_unpackhi_epi32(pixels[0], pixels[1]);
    const __m256i upper23 = _mm256_unpacklo_epi32(pixels[2], pixels[3]);
    const __m256i lower23 = _mm256_unpackhi_epi32(pixels[2], pixels[3]);
    store_rows(_mm256_unpacklo_epi64(upper01, upper23), target, stride);
    store_rows(_mm256_unpackhi_epi64(upper01, upper23), target + stride, stride);
    store_rows(_mm256_unpacklo_epi64(lower01, lower23), target + 2 * stride, stride);
    store_rows(_mm256_unpackhi_epi64(lower01, lower23), target + 3 * stride, stride);
}

/* The reverse of transpose. */
static void store(const fv_pass *pass, int y, int rows, int x, int end, const __m256i *pixels) {
    const size_t stride = pass->target_stride, size = (size_t)pass->width * 3;
    uint8_t *target = pass->target + y * stride;
    for (size_t at = (size_t)x * 3; at < (size_t)end * 3; at += GROUP * 3, pixels += GROUP) {
        if (rows == ROWS && at + sizeof(__m128i) <= size) {
            store_group(pixels, target + at, stride);
            continue;
        }
        uint8_t padded[ROWS][sizeof(__m128i)];
        store_group(pixels, (uint8_t *)padded, sizeof(padded[0]));
        for (int r = 0; r < rows; r++)
            memcpy(target + r * stride + at, padded[r], FV_MIN(sizeof(padded[r]), size - at));
    }
}

static void horizontal_chunk(const fv_pass *pass, int y, int rows, int begin, pixel_pair *transposed) {
    const fv_taps *taps = pass->taps;
    const int end = FV_MIN(begin + CHUNK, pass->width);
    const int first_pair = taps->windows[begin].first / 2;
    const fv_window last = taps->windows[end - 1];
    transpose(pass, y, rows, first_pair * 2, last.first + last.count, transposed);

    __m256i pixels[CHUNK + GROUP];
    const uint8_t *next_rows =
        pass->source + FV_MIN(y + ROWS, FV_MAX(pass->height - ROWS, 0)) * pass->source_stride;
    for (int x = begin; x < end; x++) {
        const fv_window window = taps->windows[x];
        /* The rows take turns, so that the next eight arrive from memory during the arithmetic. */
        if (rows == ROWS) {
            const uint8_t *ahead =
                next_rows + x % (ROWS / 2) * 2 * pass->source_stride + (size_t)window.first * 3;
            __builtin_prefetch(ahead, 0, 2);
            __builtin_prefetch(ahead + pass->source_stride, 0, 2);
        }
        pixels[x - begin] = horizontal_pixel(transposed + (window.first / 2 - first_pair), pairs_of(taps, x),
                                             fv_window_pairs(window));
    }
    memset(&pixels[end - begin], 0, (GROUP - 1) * sizeof(pixels[0]));
    store(pass, y, rows, begin, end, pixels);
}

static void horizontal(const fv_pass *pass, int begin, int end, void *work) {
    for (int y = begin; y < end; y += ROWS)
        for (int x = 0; x < pass->width; x += CHUNK)
            horizontal_chunk(pass, y, FV_MIN(ROWS, end - y), x, work);
}

static size_t horizontal_work_size(const fv_taps *taps) {
    const size_t reach = fv_ceil_div((size_t)CHUNK * taps->source_size, taps->scaled_size) + taps->stride;
    return (FV_MIN(reach, (size_t)taps->span) / 2 + GROUP) * sizeof(pixel_pair);
}

const fv_resampler fv_resampler_avx2 = {horizontal, vertical, horizontal_work_size};
