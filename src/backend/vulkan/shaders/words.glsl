// Tier 1's kinds of arithmetic. The build compiles a shader once for each that it supports. A 32-bit word holds
// neighbours along the depth, so one instruction multiplies two whole words and no operand is broadcast.
//
//   FLOATS  one float32
//   HALVES  two float16, with a pair of float16 sums
//   MIXED   two float16, whose products go to one float32 sum
//   BYTES   four signed bytes, whose products go to one integer sum
#if defined(HALVES) || defined(MIXED)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
// These two are spelt as SPIR-V, since older compilers have no name for them.
#if defined(MIXED) || defined(BYTES)
#extension GL_EXT_spirv_intrinsics : require
#endif

#ifdef HALVES
uint add_products(uint a, uint b, uint sums) {
    return packFloat2x16(fma(unpackFloat2x16(a), unpackFloat2x16(b), unpackFloat2x16(sums)));
}

float sum_of_both(uint sums) {
    const f16vec2 pair = unpackFloat2x16(sums);
    return unpackHalf2x16(packFloat2x16(pair + pair.yx)).x;
}
#endif

#ifdef MIXED
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float mixed_dot(f16vec2 a, f16vec2 b, float sum);

float add_products(uint a, uint b, float sum) {
    return mixed_dot(unpackFloat2x16(a), unpackFloat2x16(b), sum);
}
#endif

#ifdef BYTES
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(uint a, uint b, spirv_literal int packed_format);

int add_products(uint a, uint b, int sum) {
    return signed_dot(a, b, 0) + sum;
}
#endif

// An integer below 2^22 in size, added to this float or to its bits, shows in the other as well. That converts at
// the full rate, where NVIDIA's own conversions take four times as long.
const float INTEGER_BASE = 12582912;

float float_of_based(int based) {
    precise float value = intBitsToFloat(based) - INTEGER_BASE;
    return value;
}

// To the nearest. None may be larger than 127.
uint to_bytes(vec4 values) {
    const uvec4 bytes = floatBitsToUint(values + INTEGER_BASE) & 255;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// What a byte of 1 stands for. `sum` is of the same values: it is there to pass on a NaN, which max() drops.
float byte_scale(float largest, float sum) {
    return isnan(sum) ? sum : max(largest, 1e-20) / 127;
}

float largest_of(vec4 x) {
    return max(max(abs(x.x), abs(x.y)), max(abs(x.z), abs(x.w)));
}
