#version 450
// Tier 3: each subgroup sums PART_ROWS x 64 results on its own.
//
// The product is worked transposed, with the weights on the left, where the host has put them in lane order.
// Rows of the operand are then right sides just as they lie in a slab, and lane 4 * g + t ends up with the
// whole chunk g of rows 2t and 2t + 1 of every eight.
#extension GL_GOOGLE_include_directive : require
#include "lanes.glsl"
#include "common.glsl"
#include "linear.glsl"

const uint DOWN = PART_ROWS / 8, ACROSS = 4;
layout(constant_id = 9) const uint WARM = 0;

Sums sums[DOWN][ACROSS];

Chunk chunk_of(uint r, int odd) {
    return Chunk(vec4(sums[r][0][odd], sums[r][0][odd + 2], sums[r][1][odd], sums[r][1][odd + 2]),
                 vec4(sums[r][2][odd], sums[r][2][odd + 2], sums[r][3][odd], sums[r][3][odd + 2]));
}

// Values are [head, 32 keys, head size, t]: one chunk holds the eight keys that lane t has weights for.
// Keys past the last row are zeros, since they meet weights of zero.
void finish_values(uint first_row, uint column, Affine affine) {
    const uint head = column / 8 / HEAD_CHUNKS, inside = column / 8 % HEAD_CHUNKS;
    UNROLL for (uint r = 0; r < DOWN; r += 4) {
        uvec4 keys[8];
        UNROLL for (uint j = 0; j < 4; j++) {
            const uint row = first_row + 8 * (r + j) + 2 * lane_t();
            const Chunk even = row < rows ? apply(affine, chunk_of(r + j, 0)) : ZEROS;
            const Chunk odd = row + 1 < rows ? apply(affine, chunk_of(r + j, 1)) : ZEROS;
            UNROLL for (uint i = 0; i < 4; i++) {
                keys[i][j] = packHalf2x16(vec2(even.low[i], odd.low[i]));
                keys[i + 4][j] = packHalf2x16(vec2(even.high[i], odd.high[i]));
            }
        }
        const uint at = (head * padded_rows + first_row + 8 * r) * HEAD_CHUNKS + 32 * inside + lane_t();
        if (first_row + 8 * r < rows)
            UNROLL for (uint i = 0; i < 8; i++)
                output_quads[at + 4 * i] = keys[i];
    }
}

void main() {
    const uint first_row = (first_group + gl_WorkGroupID.y) * TILE_ROWS + gl_SubgroupID / (TILE_COLUMNS / 64) * PART_ROWS;
    const uint first_weight = gl_WorkGroupID.x * TILE_COLUMNS + gl_SubgroupID % (TILE_COLUMNS / 64) * 64;
    if (first_row >= rows || first_weight >= weight_rows)
        return;
    if (WARM > 0) {
        uint seen = 0;
        const uint part = (first_row / PART_ROWS);
        if (part * WARM < slabs)
            UNROLL for (uint w = 0; w < WARM; w++)
                UNROLL for (uint i = 0; i < 4; i++)
                    seen |= weight_quads[(min(part * WARM + w, slabs - 1) * weight_rows + first_weight) * 4 + 64 * i + 2 * gl_SubgroupInvocationID].x ^ (w + i);
        if (seen == output_stride + 0x12345678 && rows == 0x7fffffff)
            output_words[0] = 1;
    }
    UNROLL for (uint r = 0; r < DOWN; r++)
        UNROLL for (uint c = 0; c < ACROSS; c++)
            sums[r][c] = Sums(0);

    const uint own_row = 4 * first_row + gl_SubgroupInvocationID, own_weight = 4 * first_weight + gl_SubgroupInvocationID;
    uvec4 operands[STAGES][DOWN], weights[STAGES][2 * ACROSS];
    UNROLL for (uint s = 0; s < STAGES; s++) {
        UNROLL for (uint r = 0; r < DOWN; r++)
            operands[s][r] = input_quads[4 * s * padded_rows + own_row + 32 * r];
        UNROLL for (uint c = 0; c < 2 * ACROSS; c++)
            weights[s][c] = weight_quads[4 * s * weight_rows + own_weight + 32 * c];
    }
    // Each register is refilled for a later slab as soon as it has been used.
    [[dont_unroll]] for (uint slab = 0; slab < slabs; slab += STAGES)
        UNROLL for (uint s = 0; s < STAGES; s++) {
            const uint later = 4 * min(slab + STAGES + s, slabs - 1);
            UNROLL for (uint c = 0; c < ACROSS; c++) {
                UNROLL for (uint r = 0; r < DOWN; r++)
                    sums[r][c] = multiply_16(weights[s][c], operands[s][r].xy, sums[r][c]);
                weights[s][c] = weight_quads[later * weight_rows + own_weight + 32 * c];
            }
            UNROLL for (uint r = 0; r < DOWN; r++) {
                UNROLL for (uint c = 0; c < ACROSS; c++)
                    sums[r][c] = multiply_16(weights[s][ACROSS + c], operands[s][r].zw, sums[r][c]);
                operands[s][r] = input_quads[later * padded_rows + own_row + 32 * r];
            }
            UNROLL for (uint c = ACROSS; c < 2 * ACROSS; c++)
                weights[s][c] = weight_quads[later * weight_rows + own_weight + 32 * c];
        }

    const uint column = first_weight + 8 * lane_g();
    const Affine affine = affine_of(column);
    if (ENDING == ENDING_HEADS && column >= columns / 3 * 2) {
        if (column < columns)
            finish_values(first_row, column, affine);
        return;
    }
    UNROLL for (uint r = 0; r < DOWN; r++)
        UNROLL for (int odd = 0; odd < 2; odd++)
            finish(first_row + 8 * r + 2 * lane_t() + odd, column, affine, chunk_of(r, odd));
}
