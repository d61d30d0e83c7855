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
const uint QUADS = 4, SLAB_STEPS = SLAB_CHUNKS / PIECES;
const uint DOWN = TILE_ROWS / PART_ROWS, ACROSS = TILE_COLUMNS / 8, APART = THREADS / PIECES;
const uint ROW_LOADS = TILE_ROWS / APART, COLUMN_LOADS = TILE_COLUMNS / APART;

// [stage, quad of the depth, row or column]. The gaps keep neighbouring threads in different banks.
const uint ROWS_STRIDE = TILE_ROWS + 2, COLUMNS_STRIDE = TILE_COLUMNS + TILE_COLUMNS / 8 + 2;
shared uvec4 staged_rows[2 * QUADS * ROWS_STRIDE];
shared uvec4 staged_columns[2 * QUADS * COLUMNS_STRIDE];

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

// The rows' words are swapped in pairs, which puts the two factors of a product in different banks of registers.
#ifdef FLOATS
#define STAGE(staged, at, stride, piece, order) \
    staged[at] = floatBitsToUint(unpack(piece).low.order), staged[(at) + (stride)] = floatBitsToUint(unpack(piece).high.order)
#else
#define STAGE(staged, at, stride, piece, order) staged[at] = piece.first.order
#endif

void stage(uint into) {
    const uint thread = gl_LocalInvocationIndex, quad = into * QUADS + thread % PIECES * (QUADS / PIECES), first = thread / PIECES;
    UNROLL for (uint i = 0; i < ROW_LOADS; i++)
        STAGE(staged_rows, quad * ROWS_STRIDE + first + i * APART, ROWS_STRIDE, next_rows[i], yxwz);
    UNROLL for (uint i = 0; i < COLUMN_LOADS; i++)
        STAGE(staged_columns, quad * COLUMNS_STRIDE + first + first / 8 + i * (APART + APART / 8), COLUMNS_STRIDE, next_columns[i], xyzw);
#ifdef BYTES
    if (thread < TILE_ROWS)
        staged_scales[into * TILE_ROWS + thread] = next_scale;
#endif
}

#if defined(HALVES)
f16vec2 runs[PART_ROWS][8];

void add(uint r, uint c, uint a, uint b, bool starts) {
    runs[r][c] = starts ? unpackFloat2x16(a) * unpackFloat2x16(b) : fma(unpackFloat2x16(a), unpackFloat2x16(b), runs[r][c]);
}

void flush(uint r, uint c, uint staged_row) {
    sums[r][c] += float(runs[r][c].x + runs[r][c].y);
}
#elif defined(BYTES)
int runs[PART_ROWS][8];

void add(uint r, uint c, uint a, uint b, bool starts) {
    runs[r][c] = add_products(a, b, starts ? floatBitsToInt(INTEGER_BASE) : runs[r][c]);
}

void flush(uint r, uint c, uint staged_row) {
    sums[r][c] = fma(float_of_based(runs[r][c]), staged_scales[staged_row], sums[r][c]);
}
#else
void add(uint r, uint c, uint a, uint b, bool starts) {
#ifdef MIXED
    sums[r][c] = add_products(a, b, sums[r][c]);
#else
    sums[r][c] = fma(uintBitsToFloat(a), uintBitsToFloat(b), sums[r][c]);
#endif
}

void flush(uint r, uint c, uint staged_row) {}
#endif

void multiply(uint side, uint down, uint across, bool starts) {
    UNROLL for (uint quad = 0; quad < QUADS; quad++) {
        const uint at = side * QUADS + quad;
        uvec4 a[PART_ROWS];
        UNROLL for (uint r = 0; r < PART_ROWS; r++)
            a[r] = staged_rows[at * ROWS_STRIDE + r * DOWN + down];
        UNROLL for (uint c = 0; c < 8; c++) {
            const uvec4 b = staged_columns[at * COLUMNS_STRIDE + 9 * across + c];
            UNROLL for (uint k = 0; k < 4; k++)
                UNROLL for (uint r = 0; r < PART_ROWS; r++)
                    add(r, c, a[r][k ^ 1], b[k], starts && quad == 0 && k == 0);
        }
    }
}

void main() {
    const uint tile_row = (first_group + gl_WorkGroupID.y) * TILE_ROWS, tile_column = gl_WorkGroupID.x * TILE_COLUMNS;
    // 32 neighbours cover 4 x 8 parts, the shape that reads the least from shared memory. Each four of them cover
    // 2 x 2, since NVIDIA's cards take half the time for a load that such neighbours share in pairs.
    const uint thread = gl_LocalInvocationIndex;
    const uint across = thread / 32 % (ACROSS / 8) * 8 + thread / 4 % 4 * 2 + thread % 2;
    const uint down = thread / (4 * ACROSS) * 4 + thread / 16 % 2 * 2 + thread / 2 % 2;

    UNROLL for (uint r = 0; r < PART_ROWS; r++)
        UNROLL for (uint c = 0; c < 8; c++)
            sums[r][c] = 0;

    const uint steps = slabs * SLAB_STEPS / INPUT_SLABS;
    fetch(0, tile_row, tile_column);
    [[dont_unroll]] for (uint run = 0; run < steps; run += RUN_STEPS) {
        UNROLL for (uint i = 0; i < RUN_STEPS; i++) {
            const uint side = RUN_STEPS == 2 ? i : run % 2;
            stage(side);
            barrier();
            fetch(min(run + i + 1, steps - 1), tile_row, tile_column);
            multiply(side, down, across, i == 0);
        }
        UNROLL for (uint r = 0; r < PART_ROWS; r++)
            UNROLL for (uint c = 0; c < 8; c++)
                flush(r, c, run % 2 * TILE_ROWS + r * DOWN + down);
    }

    const uint column = tile_column + 8 * across;
    const Affine affine = affine_of(column);
    UNROLL for (uint first = 0; first < PART_ROWS; first += 4) {
        Chunk extras[4];
        UNROLL for (uint i = 0; i < 4; i++)
            extras[i] = fetch_extra(tile_row + (first + i) * DOWN + down, column);
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint r = first + i;
            const Chunk own = Chunk(vec4(sums[r][0], sums[r][1], sums[r][2], sums[r][3]), vec4(sums[r][4], sums[r][5], sums[r][6], sums[r][7]));
            finish(tile_row + r * DOWN + down, column, affine, own, extras[i]);
        }
    }
}
