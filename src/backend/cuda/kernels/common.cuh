// Addressing, and the few instructions that every generation of kernels shares.
#pragma once

#include <cuda_fp16.h>

#include "backend/cuda/arguments.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

constexpr uint32_t ALL_LANES = 0xffffffff;
constexpr uint32_t CORE = FV_CUDA_CORE, CORE_VALUES = CORE * CORE, SLAB = FV_CUDA_SLAB;
constexpr uint32_t CORE_BYTES = CORE_VALUES * sizeof(half);

extern __shared__ __align__(128) unsigned char shared_memory[];

template <class T> DEVICE T *pointer(fv_cuda_address address) {
    return reinterpret_cast<T *>(address);
}

DEVICE uint32_t shared_address(const void *in_shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(in_shared));
}

DEVICE uint32_t operand_index(uint32_t row, uint32_t column, uint32_t padded_rows) {
    return (column / SLAB * padded_rows * SLAB + column % SLAB / CORE * CORE_VALUES + column % CORE) +
           (row / CORE * CORE * SLAB + row % CORE * CORE);
}

DEVICE uint32_t head_index(uint32_t head, uint32_t row, uint32_t column, uint32_t chunks,
                           uint32_t padded_rows) {
    return (head * padded_rows * chunks * CORE + column / CORE * CORE_VALUES + column % CORE) +
           (row / CORE * chunks * CORE_VALUES + row % CORE * CORE);
}

// Constants hold 8 scales and then 8 biases for each chunk.
struct Affine {
    float4 scale, bias;

    DEVICE Affine(const float *constants, uint32_t column) {
        const float4 *at = reinterpret_cast<const float4 *>(constants + 2 * column - column % CORE);
        scale = at[0];
        bias = at[2];
    }
    DEVICE float4 operator()(float4 x) const {
        return {fmaf(x.x, scale.x, bias.x), fmaf(x.y, scale.y, bias.y), fmaf(x.z, scale.z, bias.z),
                fmaf(x.w, scale.w, bias.w)};
    }
};

DEVICE float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

DEVICE float4 operator*(float4 a, float4 b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
DEVICE float4 operator*(float4 a, float b) {
    return a * float4{b, b, b, b};
}

DEVICE float dot(float4 a, float4 b, float sum) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE uint32_t pack(float low, float high) {
    const half2 both = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t &>(both);
}

DEVICE void store(half *to, float2 x) {
    *reinterpret_cast<uint32_t *>(to) = pack(x.x, x.y);
}
DEVICE void store(half *to, float4 x) {
    *reinterpret_cast<uint2 *>(to) = {pack(x.x, x.y), pack(x.z, x.w)};
}
DEVICE void store(float *to, float2 x) {
    *reinterpret_cast<float2 *>(to) = x;
}
DEVICE void store(float *to, float4 x) {
    *reinterpret_cast<float4 *>(to) = x;
}

// A predicate in place of a branch, which would keep the compiler from overlapping one store's arithmetic
// with the next one's.
DEVICE void store_if(bool wanted, half *to, float2 x) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], %2;}" ::"r"(int(wanted)),
                 "l"(to), "r"(pack(x.x, x.y)));
}
DEVICE void store_if(bool wanted, half *to, float4 x) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3};}" ::"r"(int(wanted)),
        "l"(to), "r"(pack(x.x, x.y)), "r"(pack(x.z, x.w)));
}
DEVICE void store_if(bool wanted, float *to, float2 x) {
    if (wanted)
        store(to, x);
}
DEVICE void store_if(bool wanted, float *to, float4 x) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.f32 [%1], {%2, %3, %4, %5};}" ::"r"(
                     int(wanted)),
                 "l"(to), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w));
}
DEVICE float4 load_if(bool wanted, const float *from, float4 otherwise) {
    float4 x = otherwise;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %4, 0; @p ld.global.v4.f32 {%0, %1, %2, %3}, [%5];}"
                 : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w)
                 : "r"(int(wanted)), "l"(from));
    return x;
}

DEVICE float4 load_four(const float *from) {
    return *reinterpret_cast<const float4 *>(from);
}
DEVICE float4 widen(uint2 halves) {
    const float2 low = __half22float2(reinterpret_cast<const half2 &>(halves.x));
    const float2 high = __half22float2(reinterpret_cast<const half2 &>(halves.y));
    return {low.x, low.y, high.x, high.y};
}
DEVICE float4 load_four(const half *from) {
    return widen(*reinterpret_cast<const uint2 *>(from));
}

DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float quick_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// NaN stays NaN, so that a clamp hides no fault.
DEVICE float clamp(float x, fv_cuda_range range) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(range.low));
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(range.high));
    return x;
#else
    return x < range.low ? range.low : x > range.high ? range.high : x;
#endif
}
DEVICE float4 clamp(float4 x, fv_cuda_range range) {
    return {clamp(x.x, range), clamp(x.y, range), clamp(x.z, range), clamp(x.w, range)};
}

DEVICE float quad_sum(float x) {
    x += __shfl_xor_sync(ALL_LANES, x, 1);
    return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

#if __CUDA_ARCH__ >= 800
constexpr bool COPIES_IN_BACKGROUND = true;
#else
constexpr bool COPIES_IN_BACKGROUND = false;
#endif

// 16 bytes into shared memory; in the background where the card can.
DEVICE void copy_async(void *to, const void *from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
    *static_cast<uint4 *>(to) = *static_cast<const uint4 *>(from);
#endif
}

// Without `present` it writes zeros and reads nothing.
DEVICE void copy_async_or_clear(void *to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4 *>(to) = present ? *static_cast<const uint4 *>(from) : uint4{};
#endif
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// On Hopper a kernel may start while the one before still runs, which hides the cost of its launch. It must
// call this before it touches anything but weights, constants and the job.
DEVICE void await_previous_step() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
