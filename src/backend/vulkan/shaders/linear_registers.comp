#version 450
// Tier 1: a register-tiled product, in any arithmetic of words.glsl. Each thread sums PART_ROWS x 8 results. A step
// of the depth is 16 words, and the next is on its way from memory while this one is multiplied.
//
// HALVES and BYTES sum a run of steps in their own format, and then flush it into float32. The weights' scale makes
// sure that no run of float16 can overflow: see packer.c. A run of bytes has the scale that quantise.comp gave it.
#extension GL_GOOGLE_include_directive : require
#include "words.glsl"
#include "common.glsl"
#include "linear.glsl"

#ifdef FLOATS
const uint PIECES = 2; // that a row has in memory for each step: chunks, which are widened on their way
#else
const uint PIECES = 4;
#endif
#ifdef BYTES
const uint INPUT_SLABS = 2; // for each slab of the weights
#else
const uint INPUT_SLABS = 1;
#endif
#ifdef HALVES
const uint RUN_STEPS = 2;
#else
const uint RUN_STEPS = 1;
#endif
const uint WORDS = 16, SLAB_STEPS = SLAB_CHUNKS / PIECES;
const uint DOWN = TILE_ROWS / PART_ROWS, ACROSS = TILE_COLUMNS / 8, APART = THREADS / PIECES;
const uint ROW_LOADS = TILE_ROWS / APART, COLUMN_LOADS = TILE_COLUMNS / APART;

// [stage, word of the depth, quad of rows or columns]. With quads along the depth, NVIDIA's compiler would finish
// one sum after another, and read every factor from the registers anew. The first quads of all parts' columns come
// before the second ones. The gaps keep neighbouring threads in different banks.
const uint GAP = 8 / PIECES, ROWS_STRIDE = TILE_ROWS / 4 + GAP, COLUMNS_STRIDE = TILE_COLUMNS / 4 + GAP;
const uint SECOND_QUADS = ACROSS + GAP / 2;
shared uvec4 staged_rows[2 * WORDS * ROWS_STRIDE];
shared uvec4 staged_columns[2 * WORDS * COLUMNS_STRIDE];

Packed next_rows[ROW_LOADS], next_columns[COLUMN_LOADS];
float sums[PART_ROWS][8];

#ifdef BYTES
shared float staged_scales[2 * TILE_ROWS];
float next_scale;
#endif

void fetch(uint step, uint tile_row, uint tile_column) {
    const uint thread = gl_LocalInvocationIndex, slab = step / SLAB_STEPS;
    const uint own = thread / PIECES * SLAB_CHUNKS + step % SLAB_STEPS * PIECES + thread % PIECES;
    const uint first_row = INPUT_SLABS * slab * input_padded_rows + input_first_row + tile_row;
    UNROLL for (uint i = 0; i < ROW_LOADS; i++)
        next_rows[i] = LOAD_PACKED(input_quads, (first_row + i * APART) * SLAB_CHUNKS + own);
    UNROLL for (uint i = 0; i < COLUMN_LOADS; i++)
        next_columns[i] = LOAD_PACKED(weight_quads, (slab * weight_rows + tile_column + i * APART) * SLAB_CHUNKS + own);
#ifdef BYTES
    next_scale = uintBitsToFloat(input_words[16 * (first_row + input_padded_rows + thread % TILE_ROWS / 32 * 32) + thread % 32]);
#endif
}

uint word_of(Packed piece, uint i) {
#ifdef FLOATS
    return floatBitsToUint(i < 4 ? unpack(piece).low[i % 4] : unpack(piece).high[i % 4]);
#else
    return piece.first[i];
#endif
}

// The pieces' words are interleaved, alike for both operands.
void stage(uint into) {
    const uint thread = gl_LocalInvocationIndex, first = thread / PIECES, column_quad = first / 8 + first / 4 % 2 * SECOND_QUADS;
    UNROLL for (uint w = 0; w < WORDS / PIECES; w++) {
        const uint word = into * WORDS + w * PIECES + thread % PIECES;
        UNROLL for (uint i = 0; i < ROW_LOADS; i++)
            staged_rows[word * ROWS_STRIDE + first / 4 + i * APART / 4][first % 4] = word_of(next_rows[i], w);
        UNROLL for (uint i = 0; i < COLUMN_LOADS; i++)
            staged_columns[word * COLUMNS_STRIDE + column_quad + i * APART / 8][first % 4] = word_of(next_columns[i], w);
    }
#ifdef BYTES
    if (thread < TILE_ROWS)
        staged_scales[into * TILE_ROWS + thread] = next_scale;
#endif
}

#if defined(HALVES)
uint runs[PART_ROWS][8];

void start_run(uint r, uint c) {
    runs[r][c] = 0;
}

void add(uint r, uint c, uint a, uint b) {
    runs[r][c] = add_products(a, b, runs[r][c]);
}

void flush(uint r, uint c, uint staged_row) {
    sums[r][c] += sum_of_both(runs[r][c]);
}
#elif defined(BYTES)
int runs[PART_ROWS][8];

void start_run(uint r, uint c) {
    runs[r][c] = floatBitsToInt(INTEGER_BASE);
}

void add(uint r, uint c, uint a, uint b) {
    runs[r][c] = add_products(a, b, runs[r][c]);
}

void flush(uint r, uint c, uint staged_row) {
    sums[r][c] = fma(float_of_based(runs[r][c]), staged_scales[staged_row], sums[r][c]);
}
#else
void start_run(uint r, uint c) {}

void add(uint r, uint c, uint a, uint b) {
#ifdef MIXED
    sums[r][c] = add_products(a, b, sums[r][c]);
#else
    sums[r][c] = fma(uintBitsToFloat(a), uintBitsToFloat(b), sums[r][c]);
#endif
}

void flush(uint r, uint c, uint staged_row) {}
#endif

#define FOR_EACH_SUM UNROLL for (uint r = 0; r < PART_ROWS; r++) UNROLL for (uint c = 0; c < 8; c++)

uint row_in_tile(uint r, uint down) {
    return 4 * (r / 4 * DOWN + down) + r % 4;
}

// Two rows at a time, since NVIDIA's cards send every other instruction to a second pipe.
void multiply(uint side, uint down, uint across) {
    UNROLL for (uint w = 0; w < WORDS; w++) {
        const uint word = side * WORDS + w;
        uvec4 a[PART_ROWS / 4], b[2];
        UNROLL for (uint i = 0; i < PART_ROWS / 4; i++)
            a[i] = staged_rows[word * ROWS_STRIDE + i * DOWN + down];
        UNROLL for (uint i = 0; i < 2; i++)
            b[i] = staged_columns[word * COLUMNS_STRIDE + i * SECOND_QUADS + across];
        UNROLL for (uint first = 0; first < PART_ROWS; first += 2)
            UNROLL for (uint c = 0; c < 8; c++)
                UNROLL for (uint i = 0; i < 2; i++)
                    add(first + i, c, a[first / 4][first % 4 + i], b[c / 4][c % 4]);
    }
}

void main() {
    const uint tile_row = (first_group + gl_WorkGroupID.y) * TILE_ROWS, tile_column = gl_WorkGroupID.x * TILE_COLUMNS;
    // 32 neighbours cover 4 x 8 parts, the shape that reads the least from shared memory. Each four of them cover
    // 2 x 2, since NVIDIA's cards take half the time for a load that such neighbours share in pairs.
    const uint thread = gl_LocalInvocationIndex;
    const uint across = thread / 32 % (ACROSS / 8) * 8 + thread / 4 % 4 * 2 + thread % 2;
    const uint down = thread / (4 * ACROSS) * 4 + thread / 16 % 2 * 2 + thread / 2 % 2;

    FOR_EACH_SUM sums[r][c] = 0;

    const uint steps = slabs * SLAB_STEPS / INPUT_SLABS;
    fetch(0, tile_row, tile_column);
    [[dont_unroll]] for (uint run = 0; run < steps; run += RUN_STEPS) {
        FOR_EACH_SUM start_run(r, c);
        UNROLL for (uint i = 0; i < RUN_STEPS; i++) {
            const uint side = RUN_STEPS == 2 ? i : run % 2;
            stage(side);
            barrier();
            fetch(min(run + i + 1, steps - 1), tile_row, tile_column);
            multiply(side, down, across);
        }
        FOR_EACH_SUM flush(r, c, run % 2 * TILE_ROWS + row_in_tile(r, down));
    }

    const uint column = tile_column + 8 * across;
    const Affine affine = affine_of(column);
    UNROLL for (uint first = 0; first < PART_ROWS; first += 4) {
        Chunk extras[4];
        UNROLL for (uint i = 0; i < 4; i++)
            extras[i] = fetch_extra(tile_row + row_in_tile(first + i, down), column);
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint r = first + i;
            const Chunk own = Chunk(vec4(sums[r][0], sums[r][1], sums[r][2], sums[r][3]), vec4(sums[r][4], sums[r][5], sums[r][6], sums[r][7]));
            finish(tile_row + row_in_tile(r, down), column, affine, own, extras[i]);
        }
    }
}
