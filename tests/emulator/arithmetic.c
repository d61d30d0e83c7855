/* The instructions that compute, each for a whole warp at once. */
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "base/arith.h"
#include "ptx.h"

#define SPECIALISED static inline __attribute__((always_inline))
#define CORE 8

void write_register(const step *s, lanes *to, const lanes *values) {
    const __m256i active = _mm256_set1_epi32((int)s->active);
    for (int first = 0; first < LANES; first += 8) {
        const __m256i bits = _mm256_loadu_si256((const __m256i *)(bit_of + first));
        _mm256_maskstore_ps(to->f + first, _mm256_cmpeq_epi32(active & bits, bits),
                            _mm256_loadu_ps(values->f + first));
    }
}

static const lanes *source(const step *s, int index) {
    return operand(s, FV_MIN(index, s->instruction->count - 1));
}

static uint32_t narrow(float x) {
    return (uint16_t)_mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(x), _MM_FROUND_TO_NEAREST_INT), 0);
}

/* ---- Within a lane ---- */

SPECIALISED int bits_of(type t) {
    return t == U64 || t == S64 ? 64 : t == U16 || t == S16 ? 16 : t == U8 ? 8 : t == PREDICATE ? 1 : 32;
}

SPECIALISED bool is_signed(type t) {
    return t == S16 || t == S32 || t == S64;
}

SPECIALISED uint64_t low_bits(uint64_t count) {
    return count < 64 ? (1ull << count) - 1 : UINT64_MAX;
}

SPECIALISED uint64_t integer(const lanes *from, int lane, type t) {
    const uint32_t low = from->u[lane];
    if (bits_of(t) == 64)
        return (uint64_t)from[1].u[lane] << 32 | low;
    return t == S32 ? (uint64_t)(int32_t)low : t == S16 ? (uint64_t)(int16_t)low : low & low_bits(bits_of(t));
}

SPECIALISED bool is_less(uint64_t a, uint64_t b, type t) {
    return is_signed(t) ? (int64_t)a < (int64_t)b : a < b;
}

SPECIALISED uint64_t quotient(uint64_t a, uint64_t b, type t) {
    return !b ? UINT64_MAX : is_signed(t) ? (uint64_t)((int64_t)a / (int64_t)b) : a / b;
}

SPECIALISED uint64_t shifted_left(uint64_t a, uint32_t by, type t) {
    if (bits_of(t) < 64)
        return (uint32_t)a << (by & 31) & -(uint32_t)(by < 32);
    return by < 64 ? a << by : 0;
}

SPECIALISED uint64_t shifted_right(uint64_t a, uint32_t by, type t) {
    if (t == U32)
        return (uint32_t)a >> (by & 31) & -(uint32_t)(by < 32);
    return is_signed(t) ? (uint64_t)((int64_t)a >> FV_MIN(by, 63)) : by < 64 ? a >> by : 0;
}

SPECIALISED uint64_t inserted(uint64_t field, uint64_t into, uint32_t first, uint32_t count) {
    return (into & ~(low_bits(count) << first % 64)) | (field & low_bits(count)) << first % 64;
}

SPECIALISED void calculate_integers(const step *s, type t) {
    const instruction *in = s->instruction;
    const lanes *x = source(s, 1), *y = source(s, 2), *z = source(s, 3);
    int bits = bits_of(t);
    lanes result[2];
#define A integer(x, lane, t)
#define B integer(y, lane, t)
/* Two loops, so that the commoner one works in 32 bits. */
#define IS(value)                                                                                            \
    EACH_LANE                                                                                                \
        result[0].u[lane] = (uint32_t)(value);                                                               \
    if (bits == 64) {                                                                                        \
        EACH_LANE                                                                                            \
            result[1].u[lane] = (uint32_t)((uint64_t)(value) >> 32);                                         \
    }                                                                                                        \
    break
    switch (in->operation) {
    case MOVE: IS(A);
    case CONVERT: bits = bits_of(in->type); IS(A);
    case ADD: IS(A + B);
    case SUBTRACT: IS(A - B);
    case MULTIPLY_WIDE: bits *= 2; IS(A * B);
    case MULTIPLY: IS(A * B);
    case MULTIPLY_HIGH:
        IS(bits < 64 ? A * B >> bits : (uint64_t)(__extension__(unsigned __int128) A * B >> 64));
    case MULTIPLY_ADD: IS(A * B + integer(z, lane, t));
    case MULTIPLY_ADD_WIDE: bits *= 2; IS(A * B + integer(z, lane, bits == 64 ? U64 : U32));
    case DIVIDE: IS(quotient(A, B, t));
    case REMAINDER: IS(A - B * quotient(A, B, t));
    case MINIMUM: IS(is_less(A, B, t) ? A : B);
    case MAXIMUM: IS(is_less(A, B, t) ? B : A);
    case NEGATE: IS(-A);
    case AND: IS(A & B);
    case OR: IS(A | B);
    case XOR: IS(A ^ B);
    case NOT: IS(~A);
    case SHIFT_LEFT: IS(shifted_left(A, y->u[lane], t));
    case SHIFT_RIGHT: IS(shifted_right(A, y->u[lane], t));
    case INSERT_BITS: IS(inserted(A, B, z->u[lane], source(s, 4)->u[lane]));
    case EXTRACT_BITS:
        IS(shifted_right(A << (64 - y->u[lane] - z->u[lane]) % 64, 64 - z->u[lane],
                         is_signed(t) ? S64 : U64));
    case COMPARE: bits = 1; IS(0 != (in->detail & (A == B ? EQUAL : is_less(A, B, t) ? LESS : GREATER)));
    case SELECT: IS(B ^ ((A ^ B) & -(uint64_t)(z->u[lane] & 1)));
    default: fault(s, "this is not emulated");
    }
#undef A
#undef B
#undef IS
    for (int part = 0; part * 32 < bits; part++)
        write_register(s, operand(s, 0) + part, &result[part]);
}

/* NVIDIA allows tanh.approx a relative error of 2^-11. */
static float rough_tanh(float x) {
    return _cvtsh_ss((uint16_t)narrow(fabsf(x) < 0x1p-6f ? x : 1 - 2 / (expf(2 * x) + 1)));
}

static void calculate_floats(const step *s) {
    const instruction *in = s->instruction;
    const lanes *x = source(s, 1), *y = source(s, 2), *z = source(s, 3);
    lanes result;
#define A x->f[lane]
#define B y->f[lane]
#define IS(member, value)                                                                                    \
    EACH_LANE                                                                                                \
        result.member[lane] = (value);                                                                       \
    break
    if (in->type != F32 && in->operation != CONVERT)
        fault(s, "this is not emulated");
    switch (in->operation) {
    case MOVE: IS(u, x->u[lane]);
    case SELECT: IS(u, y->u[lane] ^ ((x->u[lane] ^ y->u[lane]) & -(z->u[lane] & 1)));
    case ADD: IS(f, A + B);
    case SUBTRACT: IS(f, A - B);
    case MULTIPLY: IS(f, A * B);
    case MULTIPLY_ADD: IS(f, fmaf(A, B, z->f[lane]));
    case DIVIDE: IS(f, A / B);
    case MINIMUM: IS(f, A < B || isnan(in->detail ? A : B) ? A : B);
    case MAXIMUM: IS(f, A > B || isnan(in->detail ? A : B) ? A : B);
    case NEGATE: IS(f, -A);
    case ABSOLUTE: IS(f, fabsf(A));
    case COPY_SIGN: IS(f, copysignf(B, A));
    case EXP2: IS(f, A < -126 ? 0 : exp2f(A));
    case TANH: IS(f, rough_tanh(A));
    case RECIPROCAL: IS(f, 1 / A);
    case RECIPROCAL_ROOT: IS(f, 1 / sqrtf(A));
    case CEILING: IS(f, ceilf(A));
    case TRUNCATE: IS(f, truncf(A));
    case COMPARE: IS(u, 0 != (in->detail & (A < B ? LESS : A == B ? EQUAL : A > B ? GREATER : UNORDERED)));
    case CONVERT:
        if (in->type != F32) {
            IS(u, in->type == F16 ? narrow(A) : narrow(A) << 16 | narrow(B));
        }
        IS(f, in->from == F16 ? _cvtsh_ss((uint16_t)x->u[lane]) : (float)(int64_t)integer(x, lane, in->from));
    default: fault(s, "this is not emulated");
    }
#undef A
#undef B
#undef IS
    write_register(s, operand(s, 0), &result);
}

/* A move between a register and its two halves. */
static void move_halves(const step *s) {
    const bool unpacks = s->instruction->unpacks, wide = bits_of(s->instruction->type) == 64;
    const lanes *x = operand(s, 1), *y = operand(s, 2);
    lanes low, high;
    EACH_LANE {
        low.u[lane] = unpacks ? y->u[lane] : wide ? x->u[lane] : (x->u[lane] & 0xffff) | y->u[lane] << 16;
        high.u[lane] = !wide ? y->u[lane] >> 16 : y[unpacks].u[lane];
    }
    write_register(s, operand(s, 0), &low);
    if (unpacks || wide)
        write_register(s, unpacks ? operand(s, 1) : operand(s, 0) + 1, &high);
}

void calculate(const step *s) {
    const instruction *in = s->instruction;
    if (in->operation == MOVE && in->count == 3)
        move_halves(s);
    else if (in->type == F32 || in->from == F32 || in->type == F16 || in->type == F16X2)
        calculate_floats(s);
    else if (in->from == U32)
        calculate_integers(s, U32);
    else if (in->from == S32)
        calculate_integers(s, S32);
    else if (in->from == S64)
        calculate_integers(s, S64);
    else
        calculate_integers(s, in->from);
}

/* ---- Between lanes ---- */

static void load_matrices(const step *s) {
    const lanes addresses = *operand(s, 4);
    for (int matrix = 0; matrix < 4; matrix++) {
        uint16_t rows[CORE][CORE], columns[CORE][CORE];
        for (int row = 0; row < CORE; row++)
            memcpy(rows[row], shared_bytes(s, addresses.u[CORE * matrix + row], 16, 16), 16);
        for (int i = 0; s->instruction->detail && i < CORE * CORE; i++)
            columns[i / CORE][i % CORE] = rows[i % CORE][i / CORE];
        memcpy(operand(s, matrix), s->instruction->detail ? columns : rows, sizeof rows);
    }
}

void exchange(const step *s) {
    const instruction *in = s->instruction;
    if (in->operation == LOAD_MATRICES) {
        load_matrices(s);
        return;
    }
    if (in->operation == ELECT) { /* any lane may be the one */
        *operand(s, 1) = (lanes){.u[LANES - 1] = 1};
        return;
    }
    lanes result;
    if (in->operation == VOTE) {
        int ayes = 0;
        EACH_LANE
            ayes += operand(s, 1)->u[lane] & 1;
        EACH_LANE
            result.u[lane] = in->detail ? ayes == LANES : ayes > 0;
    } else { /* nvcc names a predicate too, and never reads it */
        const lanes *values = operand(s, 2), *which = operand(s, 3);
        EACH_LANE
            result.u[lane] = values->u[(which->u[lane] ^ (in->operation == SHUFFLE_XOR ? lane : 0)) % LANES];
    }
    *operand(s, 0) = result;
}

/* ---- Tensor cores ---- */

/* A register of float16 pairs is a core of 8 by 8 values, row by row. Sums are kept in the same order. */
typedef struct core {
    __m256 rows[CORE];
} core;

static core widen(const void *halves) {
    core wide;
    for (int row = 0; row < CORE; row++)
        wide.rows[row] = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves + row));
    return wide;
}

static core widen_transposed(const void *halves) {
    __m128i rows[CORE], mixed[CORE];
    memcpy(rows, halves, sizeof rows);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < CORE / 2; i++) {
            mixed[2 * i] = _mm_unpacklo_epi16(rows[i], rows[i + CORE / 2]);
            mixed[2 * i + 1] = _mm_unpackhi_epi16(rows[i], rows[i + CORE / 2]);
        }
        memcpy(rows, mixed, sizeof rows);
    }
    return widen(rows);
}

/* Adds 16 x 8 products to the sums from operand `from` on, and puts them in those from `to` on. With `from`
 * below 0 they start at 0. `left` has the upper and the lower core of each 8 of the depth. */
static void multiply_cores(const step *s, int to, int from, const core *left, const core *right, int depth) {
    const bool halves = s->instruction->type == F16;
    for (int half = 0; half < 2; half++) {
        core sums = {0};
        float *each = (float *)sums.rows;
        if (from >= 0 && halves) {
            sums = widen(operand(s, from + half));
        } else if (from >= 0) {
            const lanes *even = operand(s, from + 2 * half), *odd = operand(s, from + 2 * half + 1);
            EACH_LANE
                each[2 * lane] = even->f[lane], each[2 * lane + 1] = odd->f[lane];
        }
        for (int k = 0; k < depth; k++)
            for (int row = 0; row < CORE; row++)
                sums.rows[row] =
                    _mm256_fmadd_ps(_mm256_set1_ps(left[k / CORE * 2 + half].rows[row][k % CORE]),
                                    right[k / CORE].rows[k % CORE], sums.rows[row]);
        if (halves) {
            for (int row = 0; row < CORE; row++)
                _mm_storeu_si128((__m128i *)operand(s, to + half) + row,
                                 _mm256_cvtps_ph(sums.rows[row], _MM_FROUND_TO_NEAREST_INT));
        } else {
            lanes *even = operand(s, to + 2 * half), *odd = operand(s, to + 2 * half + 1);
            EACH_LANE
                even->f[lane] = each[2 * lane], odd->f[lane] = each[2 * lane + 1];
        }
    }
}

/* The core that lies `deep` cores into the depth of a descriptor's matrix, and `across` to its side. */
static const void *described_core(const step *s, const lanes *description, int deep, int across) {
    const uint32_t low = description[0].u[0], high = description[1].u[0], field = 0x3fff;
    if ((low & ~(field << 16 | field)) || high > field)
        fault(s, "the descriptor has overflowed");
    return shared_bytes(s, 16 * ((low & field) + deep * (low >> 16) + across * high), 2 * CORE * CORE, 16);
}

static void multiply_as_group(const step *s) {
    const instruction *in = s->instruction;
    const int sums = in->detail / 2, warp = (int)s->registers[2 * THREAD_X].u[0] / LANES % 4;
    const bool in_registers = in->count == sums + 9;
    const int b = sums + (in_registers ? 4 : 1);
    core left[4], right[2];
    for (int i = 0; i < 4; i++)
        left[i] = widen(in_registers ? operand(s, sums + i)
                                     : described_core(s, operand(s, sums), i / 2, 2 * warp + i % 2));
    for (int across = 0; across < in->detail / CORE; across++) {
        for (int deep = 0; deep < 2; deep++) {
            const void *halves = described_core(s, operand(s, b), deep, across);
            right[deep] = operand(s, in->count - 1)->u[0] ? widen(halves) : widen_transposed(halves);
        }
        multiply_cores(s, 4 * across, operand(s, b + 1)->u[0] & 1 ? 4 * across : -1, left, right, 2 * CORE);
    }
}

void multiply_matrices(const step *s) {
    const instruction *in = s->instruction;
    if (in->operation == WGMMA) {
        multiply_as_group(s);
        return;
    }
    const int sums = in->type == F16 ? 2 : 4, cores = in->detail > CORE ? 2 : 1;
    core left[4], right[2];
    for (int i = 0; i < 2 * cores; i++)
        left[i] = widen(operand(s, sums + i));
    for (int i = 0; i < cores; i++)
        right[i] = widen_transposed(operand(s, sums + 2 * cores + i));
    multiply_cores(s, 0, sums + 3 * cores, left, right, cores * CORE);
}
