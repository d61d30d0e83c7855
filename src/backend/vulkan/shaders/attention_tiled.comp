#version 450
// Tier 1: attention in packed float16 as two register-tiled products, laid out as in linear_registers.comp. Eight
// lanes share four queries. They split the keys for the scores and the head for the values, and the weights pass
// between them through shared memory. That takes fewer instructions than attention_packed.comp, and twice the shared
// memory.
//
// Scores are summed in float16 until a subgroup meets large ones, and from then on in float32, which covers overflow
// too. A tile's values are summed in float16, and then flushed into float32.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "words.glsl"
#include "common.glsl"
#include "attention.glsl"
#include "attention_pairs.glsl"

// Of the root mean square of a lane's float16 sums. Below it a score is off by about 0.01.
const float MOST_PARTIAL = 8;

const uint LANES_A_PART = 8, PART_KEYS = TILE_KEYS / LANES_A_PART, PAIRS = TILE_KEYS / 2, HEAD_WORDS = 4 * HEAD_CHUNKS;
// A lane has HEAD_CHUNKS columns of the head: every eighth chunk whole, then a column of each chunk that is left.
const uint WHOLE = HEAD_CHUNKS / 8;
const uint KEY_QUADS = TILE_KEYS * HEAD_CHUNKS, KEY_LOADS = (KEY_QUADS + THREADS - 1) / THREADS;
const uint VALUE_LOADS = (KEY_QUADS / 2 + THREADS - 1) / THREADS;
// Unrolled whole, a tile would overflow NVIDIA's instruction cache.
const uint UNROLLED_WORDS = HEAD_CHUNKS % 3 == 0 ? 12 : HEAD_CHUNKS % 2 == 0 ? 8 : 4, UNROLLED_PAIRS = PAIRS / 2;

const uint ROWS_STRIDE = TILE_ROWS / 4 + 1, KEYS_STRIDE = TILE_KEYS / 4 + 1;
shared uvec4 staged_queries[HEAD_WORDS * ROWS_STRIDE]; // [word of the head, quad of queries]
shared uvec4 staged_keys[HEAD_WORDS * KEYS_STRIDE];    // [word of the head, quad of keys]
// In these two a word holds a pair of keys.
shared uvec4 staged_weights[PAIRS * ROWS_STRIDE]; // [pair, quad of queries]
shared uvec4 staged_values[KEY_QUADS];            // [pair, half of a chunk, chunk]

uvec4 next_keys[KEY_LOADS], next_values[VALUE_LOADS][2];
// A component for each query. The totals are over the lane's own keys.
vec4 scores[PART_KEYS], sums[HEAD_CHUNKS], references = vec4(MASKED), totals = vec4(0);

#define FOR_EACH_QUERY UNROLL for (uint q = 0; q < 4; q++)
#define FOR_EACH_KEY UNROLL for (uint k = 0; k < PART_KEYS; k++)
#define FOR_EACH_COLUMN UNROLL for (uint c = 0; c < HEAD_CHUNKS; c++)
#define FOR_OTHER_LANES UNROLL for (uint other = LANE_STRIDE; other < LANES_A_PART * LANE_STRIDE; other *= 2)

uint lane() {
    return gl_LocalInvocationIndex / LANE_STRIDE % LANES_A_PART;
}

uint query_quad() {
    return gl_LocalInvocationIndex / (LANES_A_PART * LANE_STRIDE) * LANE_STRIDE + gl_LocalInvocationIndex % LANE_STRIDE;
}

// The one that holds the lane's key k.
uint key_quad(uint k) {
    return k / 4 * LANES_A_PART + lane();
}

// ---- Staging. The chunks' words are interleaved, alike for queries and keys, to spread them over the banks ----

void stage_queries(Tile tile) {
    for (uint at = gl_LocalInvocationIndex; at < TILE_ROWS * HEAD_CHUNKS; at += THREADS) {
        const uint row = at / HEAD_CHUNKS, chunk = at % HEAD_CHUNKS;
        const uvec4 quad = input_quads[part_index(tile, QUERIES, tile.first_query + row, chunk)];
        UNROLL for (uint w = 0; w < 4; w++)
            staged_queries[(w * HEAD_CHUNKS + chunk) * ROWS_STRIDE + row / 4][row % 4] = quad[w];
    }
}

void fetch_keys(Tile tile, uint first_key) {
    UNROLL for (uint i = 0; i < KEY_LOADS; i++) {
        const uint at = i * THREADS + gl_LocalInvocationIndex;
        next_keys[i] = input_quads[part_index(tile, KEYS, first_key + at / HEAD_CHUNKS, at % HEAD_CHUNKS)];
    }
}

void stage_keys() {
    UNROLL for (uint i = 0; i < KEY_LOADS; i++) {
        const uint at = i * THREADS + gl_LocalInvocationIndex, key = at / HEAD_CHUNKS, chunk = at % HEAD_CHUNKS;
        if ((i + 1) * THREADS <= KEY_QUADS || at < KEY_QUADS)
            UNROLL for (uint w = 0; w < 4; w++)
                staged_keys[(w * HEAD_CHUNKS + chunk) * KEYS_STRIDE + key / 4][key % 4] = next_keys[i][w];
    }
}

void fetch_values(Tile tile, uint first_key) {
    UNROLL for (uint i = 0; i < VALUE_LOADS; i++)
        UNROLL for (uint k = 0; k < 2; k++) {
            const uint at = i * THREADS + gl_LocalInvocationIndex;
            next_values[i][k] = input_quads[part_index(tile, VALUES, first_key + at / HEAD_CHUNKS * 2 + k, at % HEAD_CHUNKS)];
        }
}

uvec2 paired_values(uint even, uint odd) {
    const f16vec2 a = unpackFloat2x16(even) * float16_t(VALUE_SCALE), b = unpackFloat2x16(odd) * float16_t(VALUE_SCALE);
    return uvec2(packFloat2x16(f16vec2(a.x, b.x)), packFloat2x16(f16vec2(a.y, b.y)));
}

void stage_values() {
    UNROLL for (uint i = 0; i < VALUE_LOADS; i++) {
        const uint at = i * THREADS + gl_LocalInvocationIndex;
        const uvec4 even = next_values[i][0], odd = next_values[i][1];
        if ((i + 1) * THREADS <= KEY_QUADS / 2 || at < KEY_QUADS / 2)
            UNROLL for (uint side = 0; side < 2; side++)
                staged_values[(at / HEAD_CHUNKS * 2 + side) * HEAD_CHUNKS + at % HEAD_CHUNKS] =
                    uvec4(paired_values(even[2 * side], odd[2 * side]), paired_values(even[2 * side + 1], odd[2 * side + 1]));
    }
}

// ---- Scores. Past the segment's end they repeat those of its last key ----

uvec4 query_words, key_words[PART_KEYS / 4];

void load_words(uint word) {
    query_words = staged_queries[word * ROWS_STRIDE + query_quad()];
    UNROLL for (uint k = 0; k < PART_KEYS; k += 4)
        key_words[k / 4] = staged_keys[word * KEYS_STRIDE + key_quad(k)];
}

// Returns whether they are small enough to be trusted.
bool score_quickly() {
    uint runs[4][PART_KEYS];
    FOR_EACH_QUERY FOR_EACH_KEY runs[q][k] = 0;
    [[dont_unroll]] for (uint first = 0; first < HEAD_WORDS; first += UNROLLED_WORDS)
        UNROLL for (uint w = 0; w < UNROLLED_WORDS; w++) {
            load_words(first + w);
            FOR_EACH_QUERY FOR_EACH_KEY runs[q][k] = add_products(query_words[q], key_words[k / 4][k % 4], runs[q][k]);
        }
    vec4 squares;
    FOR_EACH_QUERY {
        uint own = 0;
        FOR_EACH_KEY {
            own = add_products(runs[q][k], runs[q][k], own);
            scores[k][q] = sum_of_both(runs[q][k]);
        }
        squares[q] = sum_of_both(own);
    }
    return all(lessThan(squares, vec4(MOST_PARTIAL * MOST_PARTIAL * 2 * PART_KEYS)));
}

void score_exactly() {
    FOR_EACH_KEY scores[k] = vec4(0);
    [[dont_unroll]] for (uint first = 0; first < HEAD_WORDS; first += 2)
        UNROLL for (uint w = 0; w < 2; w++) {
            load_words(first + w);
            UNROLL for (uint side = 0; side < 2; side++)
                FOR_EACH_QUERY FOR_EACH_KEY scores[k][q] =
                    fma(float(unpackFloat2x16(query_words[q])[side]), float(unpackFloat2x16(key_words[k / 4][k % 4])[side]), scores[k][q]);
        }
}

// ---- Softmax ----

// A whole reference makes the shrinking exact.
void raise_references() {
    vec4 highest = scores[0];
    FOR_EACH_KEY highest = max(highest, scores[k]);
    if (!subgroupAny(any(greaterThan(highest - references, vec4(MOST_WEIGHT)))))
        return;
    FOR_OTHER_LANES highest = max(highest, subgroupShuffleXor(highest, other));
    const vec4 raised = max(references, ceil(highest) - RISEN_WEIGHT), shrink = exp2(references - raised);
    FOR_EACH_COLUMN sums[c] *= shrink;
    totals *= shrink;
    references = raised;
}

// The segment ends at `keys`.
void stage_weights(uint keys) {
    [[dont_flatten]] if (keys < TILE_KEYS)
        FOR_EACH_KEY scores[k] = 4 * key_quad(k) + k % 4 < keys ? scores[k] : vec4(MASKED);
    UNROLL for (uint k = 0; k < PART_KEYS; k += 2) {
        const vec4 even = exp2(scores[k] - references), odd = exp2(scores[k + 1] - references);
        totals += even + odd;
        uvec4 words;
        FOR_EACH_QUERY words[q] = packFloat2x16(f16vec2(even[q], odd[q]));
        staged_weights[(2 * key_quad(k) + k / 2 % 2) * ROWS_STRIDE + query_quad()] = words;
    }
}

// ---- Values ----

void add_values() {
    uint runs[4][HEAD_CHUNKS];
    FOR_EACH_QUERY FOR_EACH_COLUMN runs[q][c] = 0;
    [[dont_unroll]] for (uint first = 0; first < PAIRS; first += UNROLLED_PAIRS)
        UNROLL for (uint i = 0; i < UNROLLED_PAIRS; i++) {
            const uint pair = first + i, at = 2 * pair * HEAD_CHUNKS;
            const uvec4 weights = staged_weights[pair * ROWS_STRIDE + query_quad()];
            uint words[HEAD_CHUNKS];
            UNROLL for (uint c = 0; c < 8 * WHOLE; c += 4) {
                const uvec4 quad = staged_values[at + c / 4 % 2 * HEAD_CHUNKS + c / 8 * 8 + lane()];
                UNROLL for (uint w = 0; w < 4; w++)
                    words[c + w] = quad[w];
            }
            UNROLL for (uint c = 8 * WHOLE; c < HEAD_CHUNKS; c++)
                words[c] = staged_values[at + lane() / 4 * HEAD_CHUNKS + c][lane() % 4];
            FOR_EACH_QUERY FOR_EACH_COLUMN runs[q][c] = add_products(weights[q], words[c], runs[q][c]);
        }
    FOR_EACH_QUERY FOR_EACH_COLUMN sums[c][q] += sum_of_both(runs[q][c]);
}

void write_results(Tile tile) {
    // Before any lane takes a branch of its own, after which they need not meet again.
    vec4 beside[HEAD_CHUNKS];
    FOR_OTHER_LANES totals += subgroupShuffleXor(totals, other);
    const vec4 scales = 1 / (totals * VALUE_SCALE);
    FOR_EACH_COLUMN sums[c] = limited(sums[c] * scales);
    UNROLL for (uint c = 8 * WHOLE; c < HEAD_CHUNKS; c++)
        beside[c] = subgroupShuffleXor(sums[c], LANE_STRIDE);

    FOR_EACH_QUERY {
        const uint row = tile.first_query + 4 * query_quad() + q, first_chunk = tile.head * HEAD_CHUNKS;
        if (row >= tile.end)
            continue;
        UNROLL for (uint c = 0; c < 8 * WHOLE; c += 8)
            store_chunk(chunk_index(row, first_chunk + c + lane(), padded_rows),
                        Chunk(vec4(sums[c][q], sums[c + 1][q], sums[c + 2][q], sums[c + 3][q]),
                              vec4(sums[c + 4][q], sums[c + 5][q], sums[c + 6][q], sums[c + 7][q])));
        UNROLL for (uint c = 8 * WHOLE; c < HEAD_CHUNKS; c++)
            if (lane() % 2 == 0)
                output_words[4 * chunk_index(row, first_chunk + c, padded_rows) + lane() / 2] = packHalf2x16(vec2(sums[c][q], beside[c][q]));
    }
}

void main() {
    const Tile tile = own_tile();
    fetch_keys(tile, tile.first_key);
    stage_queries(tile);
    FOR_EACH_COLUMN sums[c] = vec4(0);
    bool exact = false;
    [[dont_unroll]] for (uint first_key = tile.first_key; first_key < tile.end; first_key += TILE_KEYS) {
        stage_keys();
        barrier();
        fetch_values(tile, first_key);
        if (!exact)
            exact = !subgroupAll(score_quickly());
        if (exact)
            score_exactly();
        stage_values();
        raise_references();
        stage_weights(tile.end - first_key);
        barrier();
        fetch_keys(tile, first_key + TILE_KEYS);
        add_values();
    }
    write_results(tile);
    clear_padding(tile);
}
