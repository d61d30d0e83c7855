#version 450
// Weighted sums of a table's rows, which are padded to whole chunks. A workgroup makes one row.
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(push_constant) uniform Arguments {
    uint first_group, rows, padded_rows;
    uint width, taps, taps_at;
};

void main() {
    const uint row = first_group + gl_WorkGroupID.y, chunks = (width + 7) / 8;
    for (uint chunk = gl_LocalInvocationIndex; chunk < chunks; chunk += THREADS) {
        Chunk sum = ZEROS;
        for (uint i = 0; i < taps; i++) {
            const uvec2 tap = job_pairs[taps_at + row * taps + i];
            const uint at = 2 * (tap.x * chunks + chunk);
            sum.low += uintBitsToFloat(tap.y) * constants[at];
            sum.high += uintBitsToFloat(tap.y) * constants[at + 1];
        }
        store_floats(row * width + 8 * chunk, width - 8 * chunk, sum);
    }
}
