#version 450
// Tier 3: each subgroup takes PART_ROWS queries through the keys on its own, 32 at a time. Keys and values come
// straight from the cache, and scores become the next product's left side where they are. Nothing is padded:
// a head of 72 is a depth of 4 x 16 + 8, and 9 x 8 columns.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_quad : require
#extension GL_KHR_shader_subgroup_vote : require
#include "lanes.glsl"
#include "common.glsl"
#include "attention.glsl"

const uint DOWN = PART_ROWS / 16, ACROSS = 4;
const uint SLABS = HEAD_CHUNKS / 4, PAIR_CHUNK = 4 * SLABS, LAST_CHUNK = HEAD_CHUNKS - 1;
const bool HAS_PAIR = HEAD_CHUNKS % 4 >= 2, HAS_LAST = HEAD_CHUNKS % 2 == 1;

// A lane's quarter of a query or a key, for heads of up to 128.
struct Quarter {
    uvec4 slabs[4];
    uvec2 pair;
    uint last;
};

Quarter load_quarter(uint head, uint row) {
    Quarter quarter;
    UNROLL for (uint s = 0; s < SLABS; s++)
        quarter.slabs[s] = input_quads[head_index(head, row, 4 * s, padded_rows) + lane_t()];
    if (HAS_PAIR)
        quarter.pair = input_pairs[2 * head_index(head, row, PAIR_CHUNK, padded_rows) + lane_t()];
    if (HAS_LAST)
        quarter.last = input_words[4 * head_index(head, row, LAST_CHUNK, padded_rows) + lane_t()];
    return quarter;
}

Quarter upper[DOWN], lower[DOWN]; // queries g and g + 8
Sums minus_references[DOWN], sums[DOWN][HEAD_CHUNKS], scores[DOWN][ACROSS];
vec2 totals[DOWN];

uvec4 left_side(uvec2 above, uvec2 below) {
    return uvec4(above.x, below.x, above.y, below.y);
}

Sums score(uint r, Quarter key) {
    Sums result = minus_references[r];
    UNROLL for (uint s = 0; s < SLABS; s++) {
        result = multiply_16(left_side(upper[r].slabs[s].xy, lower[r].slabs[s].xy), key.slabs[s].xy, result);
        result = multiply_16(left_side(upper[r].slabs[s].zw, lower[r].slabs[s].zw), key.slabs[s].zw, result);
    }
    if (HAS_PAIR)
        result = multiply_16(left_side(upper[r].pair, lower[r].pair), key.pair, result);
    if (HAS_LAST)
        result = multiply_8(uvec2(upper[r].last, lower[r].last), key.last, result);
    return result;
}

void mask(Tile tile, uint first_key) {
    UNROLL for (uint c = 0; c < ACROSS; c++)
        UNROLL for (int e = 0; e < 4; e++) {
            const uint key = first_key + 8 * c + 2 * lane_t() + e % 2;
            UNROLL for (uint r = 0; r < DOWN; r++)
                scores[r][c][e] = key >= tile.first_key && key < tile.end ? scores[r][c][e] : MASKED;
        }
}

// Of this lane's scores, for its two queries.
vec2 highest(uint r) {
    vec2 result = max(vec2(scores[r][0][0], scores[r][0][2]), vec2(scores[r][0][1], scores[r][0][3]));
    UNROLL for (uint c = 1; c < ACROSS; c++)
        result = max(result, max(vec2(scores[r][c][0], scores[r][c][2]), vec2(scores[r][c][1], scores[r][c][3])));
    return result;
}

void move_references(bool first) {
    UNROLL for (uint r = 0; r < DOWN; r++) {
        vec2 rise = highest(r);
        rise = max(rise, subgroupQuadSwapHorizontal(rise));
        rise = max(rise, subgroupQuadSwapVertical(rise)) - PEAK;
        rise = first ? rise : max(rise, 0);
        const vec2 shrink = first ? vec2(0) : exp2(-rise);
        totals[r] *= shrink;
        UNROLL for (int e = 0; e < 4; e++) {
            minus_references[r][e] -= rise[e / 2];
            UNROLL for (uint c = 0; c < ACROSS; c++)
                scores[r][c][e] -= rise[e / 2];
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                sums[r][w][e] *= shrink[e / 2];
        }
    }
}

uvec2 weigh(uint r, uint c) {
    const vec4 weights = exp2(vec4(scores[r][c][0], scores[r][c][1], scores[r][c][2], scores[r][c][3]));
    totals[r] += weights.xz + weights.yw;
    return narrow(weights);
}

void write_results(Tile tile, uint first_query) {
    UNROLL for (uint r = 0; r < DOWN; r++) {
        vec2 total = totals[r] + subgroupQuadSwapHorizontal(totals[r]);
        total += subgroupQuadSwapVertical(total);
        UNROLL for (int side = 0; side < 2; side++) {
            const uint row = first_query + 16 * r + 8 * side + lane_g();
            if (row < tile.end)
                UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                    output_words[4 * chunk_index(row, tile.head * HEAD_CHUNKS + w, padded_rows) + lane_t()] =
                        packHalf2x16(vec2(sums[r][w][2 * side], sums[r][w][2 * side + 1]) / total[side]);
        }
    }
}

void main() {
    const Tile tile = own_tile();
    clear_padding(tile);
    const uint first_query = tile.first_query + gl_SubgroupID * PART_ROWS;
    if (first_query >= tile.end)
        return;
    UNROLL for (uint r = 0; r < DOWN; r++) {
        upper[r] = load_quarter(tile.head, min(first_query + 16 * r + lane_g(), tile.end - 1));
        lower[r] = load_quarter(tile.head, min(first_query + 16 * r + 8 + lane_g(), tile.end - 1));
        minus_references[r] = Sums(0);
        totals[r] = vec2(0);
        UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
            sums[r][w] = Sums(0);
    }

    // Values are stored in blocks of 32 rows, wherever a segment starts.
    const uint start = tile.first_key / 32 * 32;
    Quarter keys[ACROSS];
    UNROLL for (uint c = 0; c < ACROSS; c++)
        keys[c] = load_quarter(heads + tile.head, start + 8 * c + lane_g());
    [[dont_unroll]] for (uint key = start; key < tile.end; key += 32) {
        uvec4 values[HEAD_CHUNKS];
        const uint values_at = ((VALUES * heads + tile.head) * padded_rows + key) * HEAD_CHUNKS + gl_SubgroupInvocationID;
        if (STAGES == 2)
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                values[w] = input_quads[values_at + 32 * w];
        UNROLL for (uint c = 0; c < ACROSS; c++)
            UNROLL for (uint r = 0; r < DOWN; r++)
                scores[r][c] = score(r, keys[c]);
        if (STAGES == 1)
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                values[w] = input_quads[values_at + 32 * w];

        float top = MASKED;
        UNROLL for (uint r = 0; r < DOWN; r++)
            top = max(top, max(highest(r).x, highest(r).y));
        // Scores of keys outside the segment may be anything, so they must not decide whether references move.
        const bool edge = key == start || key + 32 > tile.end;
        if (edge || subgroupAny(top > HEADROOM)) {
            mask(tile, key);
            move_references(key == start);
        }

        UNROLL for (uint c = 0; c < ACROSS; c++)
            keys[c] = load_quarter(heads + tile.head, key + 32 + 8 * c + lane_g());
        UNROLL for (uint c = 0; c < ACROSS; c += 2)
            UNROLL for (uint r = 0; r < DOWN; r++) {
                const uvec4 weights = uvec4(weigh(r, c), weigh(r, c + 1));
                UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                    sums[r][w] = multiply_16(weights, c == 0 ? values[w].xy : values[w].zw, sums[r][w]);
            }
    }
    write_results(tile, first_query);
}
