// Hopper's warpgroup products, 64 x N x 16 with float16 operands. They run in the background.
#pragma once

#include "common.cuh"

// A matrix of cores in shared memory. The strides lead to the next core in depth, and to the next across it.
DEVICE uint64_t descriptor(uint32_t address, uint32_t depth_stride, uint32_t side_stride) {
    return uint64_t(side_stride >> 4) << 32 | (address >> 4 | depth_stride >> 4 << 16);
}

// No carry leaves the address's field, and a sum of 64 bits would keep the descriptor out of uniform
// registers.
DEVICE uint64_t moved(uint64_t description, uint32_t bytes) {
    return description >> 32 << 32 | (uint32_t(description) + (bytes >> 4));
}

DEVICE void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of registers across a wait.
template <int COUNT> DEVICE void fence_registers(float (&values)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(values[i])::"memory");
}

// An instruction names each of its N / 2 sums, so the lists grow from one width to the next.
// clang-format off
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define EIGHT(i) FOUR(i), FOUR(i + 4)
#define SUMS_48 EIGHT(0), EIGHT(8), EIGHT(16)
#define SUMS_64 SUMS_48, EIGHT(24)
#define SUMS_72 SUMS_64, FOUR(32)
#define SUMS_80 SUMS_72, FOUR(36)
#define SUMS_96 SUMS_80, EIGHT(40)
#define SUMS_112 SUMS_96, EIGHT(48)
#define SUMS_128 SUMS_112, EIGHT(56)
#define SUMS_144 SUMS_128, EIGHT(64)
#define SUMS_160 SUMS_144, EIGHT(72)
#define SUMS_176 SUMS_160, EIGHT(80)
#define SUMS_192 SUMS_176, EIGHT(88)
#define SUMS_224 SUMS_192, EIGHT(96), EIGHT(104)
#define SUMS_256 SUMS_224, EIGHT(112), EIGHT(120)
#define TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define NAMES_48 TEN() "," TEN(1) ",%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_72 NAMES_64 ",%32,%33,%34,%35"
#define NAMES_80 NAMES_72 ",%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_224 NAMES_192 ",%96,%97,%98,%99," TEN(10) ",%110,%111"
#define NAMES_256 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

#define WGMMA(N, operands, adds, options) \
    "{.reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" \
    NAMES_##N "}, " operands ", p, 1, 1, " options ";}"

// Both operands in shared memory, with the depth along their rows.
#define FROM_SHARED(N, operands, adds) \
    DEVICE void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, int add) { \
        asm volatile(WGMMA(N, operands, adds, "0, 0") : SUMS_##N : "l"(a), "l"(b), "r"(add)); \
    }
FROM_SHARED(48, "%24, %25", "%26")
FROM_SHARED(64, "%32, %33", "%34")
FROM_SHARED(80, "%40, %41", "%42")
FROM_SHARED(96, "%48, %49", "%50")
FROM_SHARED(112, "%56, %57", "%58")
FROM_SHARED(128, "%64, %65", "%66")
FROM_SHARED(144, "%72, %73", "%74")
FROM_SHARED(160, "%80, %81", "%82")
FROM_SHARED(176, "%88, %89", "%90")
FROM_SHARED(192, "%96, %97", "%98")
FROM_SHARED(224, "%112, %113", "%114")
FROM_SHARED(256, "%128, %129", "%130")

// The left operand in registers. With TRANSPOSED, the right one has the depth down its columns.
#define FROM_REGISTERS(N, operands, adds, transposed) \
    template <bool TRANSPOSED> DEVICE void wgmma(float (&d)[N / 2], const uint32_t *a, uint64_t b, int add) { \
        asm volatile(WGMMA(N, operands, adds, transposed) : SUMS_##N \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add), "n"(int(TRANSPOSED))); \
    }
FROM_REGISTERS(64, "{%32,%33,%34,%35}, %36", "%37", "%38")
FROM_REGISTERS(72, "{%36,%37,%38,%39}, %40", "%41", "%42")
FROM_REGISTERS(80, "{%40,%41,%42,%43}, %44", "%45", "%46")
FROM_REGISTERS(96, "{%48,%49,%50,%51}, %52", "%53", "%54")
FROM_REGISTERS(128, "{%64,%65,%66,%67}, %68", "%69", "%70")
// clang-format on
