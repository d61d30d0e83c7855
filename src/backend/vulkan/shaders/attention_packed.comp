#version 450
// Tier 1: attention on pairs of float16, as HALVES or MIXED of words.glsl. As in attention_plain.comp, four lanes
// share PART_ROWS queries and split the head between them, and lane j numbers the queries so that its i-th is
// query j ^ i.
//
// MIXED sums in float32 throughout. Its second product runs along the keys, so values are staged with a word
// holding two keys.
// HALVES sums a lane's share of a score in float16. That is too coarse for large scores, so keys that give any are
// done again in float32, which covers overflow too. A tile's values are summed in float16 too, and then flushed into
// float32.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "words.glsl"
#include "common.glsl"
#include "attention.glsl"
#include "attention_pairs.glsl"

// A lane has HEAD_CHUNKS words of two values: every fourth chunk whole, then a word of each chunk that is left.
const uint WHOLE = HEAD_CHUNKS / 4, LEFT = HEAD_CHUNKS % 4;
const uint PAIR_CHUNKS = TILE_KEYS / 2 * HEAD_CHUNKS, LOADS = (PAIR_CHUNKS + THREADS - 1) / THREADS;

shared uvec4 staged_quads[2 * TILE_KEYS * 4 * (WHOLE > 0 ? WHOLE : 1)]; // [keys and then values, chunk]
shared uint staged_words[2 * TILE_KEYS * 4 * (LEFT > 0 ? LEFT : 1)];    // [keys and then values, chunk, lane]

uint queries[PART_ROWS][HEAD_CHUNKS];
vec2 sums[PART_ROWS][HEAD_CHUNKS];
#ifdef HALVES
f16vec2 runs[PART_ROWS][HEAD_CHUNKS];
#endif

uint lane() {
    return gl_LocalInvocationIndex / LANE_STRIDE % 4;
}

// What lane j ^ i has.
#define FROM_LANE(i, value) ((i) == 0 ? (value) : subgroupShuffleXor(value, (i) * LANE_STRIDE))

void load_queries(Tile tile, uint own_query) {
    UNROLL for (uint i = 0; i < PART_ROWS; i++) {
        const uint at = part_index(tile, QUERIES, tile.first_query + (own_query ^ i), 0);
        UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++) {
            queries[i][w] = w < 4 * WHOLE ? input_quads[at + w / 4 * 4 + lane()][w % 4] : input_words[4 * (at + w) + lane()];
            sums[i][w] = vec2(0);
#ifdef HALVES
            runs[i][w] = f16vec2(0);
#endif
        }
    }
}

void store_staged(uint row, uint chunk, uvec4 quad) {
    if (chunk < 4 * WHOLE)
        staged_quads[row * 4 * WHOLE + chunk] = quad;
    else
        UNROLL for (uint i = 0; i < 4; i++)
            staged_words[(row * LEFT + chunk - 4 * WHOLE) * 4 + i] = quad[i];
}

// Of two neighbouring keys.
void prepare_values(inout uvec4 even, inout uvec4 odd) {
#ifdef HALVES
    UNROLL for (uint w = 0; w < 4; w++) {
        even[w] = packFloat2x16(unpackFloat2x16(even[w]) * float16_t(VALUE_SCALE));
        odd[w] = packFloat2x16(unpackFloat2x16(odd[w]) * float16_t(VALUE_SCALE));
    }
#else
    const uvec4 lows = even & 0xffff | odd << 16;
    odd = even >> 16 | odd & 0xffff0000;
    even = lows;
#endif
}

void stage(Tile tile, uint first_key) {
    uvec4 keys[LOADS][2], values[LOADS][2];
    UNROLL for (uint i = 0; i < LOADS; i++)
        UNROLL for (uint k = 0; k < 2; k++) {
            const uint at = i * THREADS + gl_LocalInvocationIndex, key = first_key + at / HEAD_CHUNKS * 2 + k;
            keys[i][k] = input_quads[part_index(tile, KEYS, key, at % HEAD_CHUNKS)];
            values[i][k] = input_quads[part_index(tile, VALUES, key, at % HEAD_CHUNKS)];
        }
    barrier();
    UNROLL for (uint i = 0; i < LOADS; i++) {
        const uint at = i * THREADS + gl_LocalInvocationIndex;
        if ((i + 1) * THREADS <= PAIR_CHUNKS || at < PAIR_CHUNKS) {
            prepare_values(values[i][0], values[i][1]);
            UNROLL for (uint k = 0; k < 2; k++) {
                store_staged(at / HEAD_CHUNKS * 2 + k, at % HEAD_CHUNKS, keys[i][k]);
                store_staged(TILE_KEYS + at / HEAD_CHUNKS * 2 + k, at % HEAD_CHUNKS, values[i][k]);
            }
        }
    }
    barrier();
}

uint words[HEAD_CHUNKS];

void load_words(uint row) {
    UNROLL for (uint q = 0; q < WHOLE; q++) {
        const uvec4 quad = staged_quads[(row * WHOLE + q) * 4 + lane()];
        UNROLL for (uint i = 0; i < 4; i++)
            words[4 * q + i] = quad[i];
    }
    UNROLL for (uint i = 0; i < LEFT; i++)
        words[4 * WHOLE + i] = staged_words[(row * LEFT + i) * 4 + lane()];
}

// From each lane's shares of the scores, the whole score of its own query.
float own_score(vec4 shares) {
    const float near = shares.x + FROM_LANE(1, shares.y);
    return PART_ROWS == 2 ? near + FROM_LANE(2, near) : near + FROM_LANE(2, shares.z) + FROM_LANE(3, shares.w);
}

// Past the end these are repeats of the last key.
float scores[STEP_KEYS];

#ifdef HALVES
// A step is done again once the squares of a lane's float16 sums pass this, squared, for each key. Below it, a
// share is off by at most about 0.03.
const float MOST_PARTIAL = 24;

vec2 shares_from_lane(uint i, f16vec2 shares) {
    return vec2(unpackFloat2x16(FROM_LANE(i, packFloat2x16(shares))));
}

// Of two keys, whose shares travel in one word. Adds the squares of the shares to `squares`.
vec2 quick_scores(uint key, inout f16vec2 squares) {
    f16vec2 parts[2][PART_ROWS], shares[4];
    UNROLL for (uint k = 0; k < 2; k++) {
        load_words(key + k);
        UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
            UNROLL for (uint i = 0; i < PART_ROWS; i++) {
                const f16vec2 query = unpackFloat2x16(queries[i][w]), own = unpackFloat2x16(words[w]);
                parts[k][i] = w == 0 ? query * own : fma(query, own, parts[k][i]);
            }
    }
    UNROLL for (uint i = 0; i < PART_ROWS; i++) {
        shares[i] = f16vec2(parts[0][i].x + parts[0][i].y, parts[1][i].x + parts[1][i].y);
        squares = fma(shares[i], shares[i], squares);
    }
    const vec2 near = vec2(shares[0]) + shares_from_lane(1, shares[1]);
    return PART_ROWS == 2 ? near + FROM_LANE(2, near) : near + shares_from_lane(2, shares[2]) + shares_from_lane(3, shares[3]);
}

// `zero` is one that the compiler cannot see through. It would otherwise keep all queries in float32 too.
float exact_score(uint key, uint zero) {
    load_words(key);
    vec4 shares = vec4(0);
    UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
        UNROLL for (uint i = 0; i < PART_ROWS; i++) {
            const vec2 query = vec2(unpackFloat2x16(queries[i][w] | zero)), own = vec2(unpackFloat2x16(words[w]));
            shares[i] = fma(query.y, own.y, fma(query.x, own.x, shares[i]));
        }
    return own_score(shares);
}

void score(uint step, uint keys) {
    f16vec2 squares = f16vec2(0);
    UNROLL for (uint k = 0; k < STEP_KEYS; k += 2) {
        const vec2 both = quick_scores(step + k, squares);
        scores[k] = both.x;
        scores[k + 1] = both.y;
    }
    if (!subgroupAll(squares.x + squares.y < float16_t(MOST_PARTIAL * MOST_PARTIAL * STEP_KEYS)))
        [[dont_unroll]] for (uint key = 0; key < STEP_KEYS; key++) {
            const float exact = exact_score(step + key, (keys + key) >> 31);
            UNROLL for (uint k = 0; k < STEP_KEYS; k++)
                scores[k] = k == key ? exact : scores[k];
        }
}

// Two keys, with this lane's weights for them.
void add_values(uint key, f16vec2 own) {
    UNROLL for (uint k = 0; k < 2; k++) {
        load_words(TILE_KEYS + key + k);
        const uint twice = packFloat2x16(f16vec2(own[k]));
        UNROLL for (uint i = 0; i < PART_ROWS; i++) {
            const f16vec2 weight = unpackFloat2x16(FROM_LANE(i, twice));
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                runs[i][w] = fma(weight, unpackFloat2x16(words[w]), runs[i][w]);
        }
    }
}

void flush() {
    UNROLL for (uint i = 0; i < PART_ROWS; i++)
        UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++) {
            sums[i][w] += vec2(runs[i][w]);
            runs[i][w] = f16vec2(0);
        }
}
#else
void score(uint step, uint keys) {
    UNROLL for (uint k = 0; k < STEP_KEYS; k++) {
        load_words(step + k);
        vec4 shares = vec4(0);
        UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
            UNROLL for (uint i = 0; i < PART_ROWS; i++)
                shares[i] = add_products(queries[i][w], words[w], shares[i]);
        scores[k] = own_score(shares);
    }
}

void add_values(uint key, f16vec2 own) {
    uvec4 weights;
    UNROLL for (uint i = 0; i < PART_ROWS; i++)
        weights[i] = FROM_LANE(i, packFloat2x16(own));
    UNROLL for (uint side = 0; side < 2; side++) {
        load_words(TILE_KEYS + key + side);
        UNROLL for (uint i = 0; i < PART_ROWS; i++)
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++)
                sums[i][w][side] = add_products(weights[i], words[w], sums[i][w][side]);
    }
}

void flush() {}
#endif

float reference = MASKED, total = 0; // of the lane's own query

// The staged keys from `step` on. The segment ends at `keys`.
void attend(uint step, uint keys) {
    score(step, keys);
    float highest = scores[0];
    UNROLL for (uint k = 1; k < STEP_KEYS; k++)
        highest = max(highest, scores[k]);

    // A whole reference makes the shrinking exact.
    if (subgroupAny(highest - reference > MOST_WEIGHT)) {
        const float raised = max(reference, ceil(highest) - RISEN_WEIGHT), own = exp2(reference - raised);
        UNROLL for (uint i = 0; i < PART_ROWS; i++) {
            const float shrink = FROM_LANE(i, own);
            UNROLL for (uint w = 0; w < HEAD_CHUNKS; w++) {
                sums[i][w] *= shrink;
#ifdef HALVES
                runs[i][w] *= float16_t(shrink);
#endif
            }
        }
        total *= own;
        reference = raised;
    }
    if (step + STEP_KEYS > keys)
        UNROLL for (uint k = 1; k < STEP_KEYS; k++)
            scores[k] = step + k < keys ? scores[k] : MASKED;
    UNROLL for (uint k = 0; k < STEP_KEYS; k += 2) {
        const vec2 weights = exp2(vec2(scores[k], scores[k + 1]) - reference);
        total += weights.x + weights.y;
        add_values(step + k, f16vec2(weights));
    }
}

void write_results(Tile tile, uint own_query, float own_scale) {
    // Before any lane takes a branch of its own, after which they need not meet again.
    vec4 scales;
    UNROLL for (uint i = 0; i < PART_ROWS; i++)
        scales[i] = FROM_LANE(i, own_scale);
    UNROLL for (uint i = 0; i < PART_ROWS; i++) {
        const uint row = tile.first_query + (own_query ^ i), first_chunk = tile.head * HEAD_CHUNKS;
        const float scale = scales[i];
        if (row >= tile.end)
            continue;
        UNROLL for (uint q = 0; q < WHOLE; q++)
            store_chunk(chunk_index(row, first_chunk + 4 * q + lane(), padded_rows),
                        Chunk(limited(vec4(sums[i][4 * q], sums[i][4 * q + 1]) * scale), limited(vec4(sums[i][4 * q + 2], sums[i][4 * q + 3]) * scale)));
        UNROLL for (uint w = 4 * WHOLE; w < HEAD_CHUNKS; w++)
            output_words[4 * chunk_index(row, first_chunk + w, padded_rows) + lane()] = packHalf2x16(limited(sums[i][w] * scale));
    }
}

void main() {
    const Tile tile = own_tile();
    const uint thread = gl_LocalInvocationIndex;
    const uint own_query = (thread / (4 * LANE_STRIDE) * LANE_STRIDE + thread % LANE_STRIDE) * PART_ROWS + lane() % PART_ROWS;
    load_queries(tile, own_query);
    [[dont_unroll]] for (uint first_key = tile.first_key; first_key < tile.end; first_key += TILE_KEYS) {
        stage(tile, first_key);
        const uint keys = tile.end - first_key;
        [[dont_unroll]] for (uint step = 0; step < min(keys, TILE_KEYS); step += STEP_KEYS)
            attend(step, keys);
        flush();
    }
    write_results(tile, own_query, 1 / (total * VALUE_SCALE));
    clear_padding(tile);
}
