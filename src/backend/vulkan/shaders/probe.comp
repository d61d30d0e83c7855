#version 450
// Writes 1 if matrices have the layout of lanes.glsl: small whole numbers are multiplied both ways.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_vote : require
#include "lanes.glsl"
#include "common.glsl"

vec2 left_at(uint row, uint depth) {
    return vec2((uvec2(depth, depth + 1) * (row + 3) + row * row) % 37);
}

vec2 right_at(uint column, uint depth) {
    return vec2((uvec2(depth, depth + 1) * (column + 5) + column) % 29);
}

void main() {
    const uint g = lane_g(), t = 2 * lane_t();
    const uvec4 left = uvec4(narrow(vec4(left_at(g, t), left_at(g + 8, t))), narrow(vec4(left_at(g, t + 8), left_at(g + 8, t + 8))));
    const uvec2 right = narrow(vec4(right_at(g, t), right_at(g, t + 8)));
    const Sums deep = multiply_16(left, right, Sums(0)), shallow = multiply_8(left.xy, right.x, Sums(0));
    bool right_everywhere = gl_SubgroupSize == 32;
    UNROLL for (int e = 0; e < 4; e++) {
        vec2 halves = vec2(0);
        for (uint depth = 0; depth < 16; depth += 2)
            halves[depth / 8] += dot(left_at(g + e / 2 * 8, depth), right_at(t + e % 2, depth));
        right_everywhere = right_everywhere && shallow[e] == halves.x && deep[e] == halves.x + halves.y;
    }
    const bool verdict = subgroupAll(right_everywhere);
    if (gl_LocalInvocationIndex == 0)
        output_words[0] = verdict ? 1 : 0;
}
