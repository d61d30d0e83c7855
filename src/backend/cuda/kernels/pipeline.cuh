// Warp specialisation on Hopper: one producer thread fills a ring of stages in shared memory through the copy
// engine (TMA), and the other warpgroups consume them.
#pragma once

#include "common.cuh"

constexpr int GROUP_THREADS = FV_CUDA_GROUP_THREADS, GROUP_ROWS = FV_CUDA_GROUP_ROWS, MOST_STAGES = 16;

constexpr uint32_t BARRIER_BYTES = 2 * MOST_STAGES * sizeof(uint64_t);

// What a consuming thread has once the producer warpgroup has given up its registers.
__host__ __device__ constexpr int group_registers(int groups) {
    return groups <= 2 ? 240 : 160;
}

// Between ordinary writes to shared memory and a barrier after which wgmma or the copy engine reads it.
DEVICE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Hardware barriers: 0 is the block's, then one within each group, then one for each group's turn.
DEVICE void sync_group(int group) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(GROUP_THREADS) : "memory");
}
DEVICE void await_turn(int group) {
    asm volatile("bar.sync %0, %1;" ::"r"(4 + group), "n"(2 * GROUP_THREADS) : "memory");
}
DEVICE void give_turn(int group) {
    asm volatile("bar.arrive %0, %1;" ::"r"(4 + group), "n"(2 * GROUP_THREADS) : "memory");
}

// Its barriers come first in shared memory, and its stages lie between FIRST_BYTE and END_BYTE.
template <uint32_t FIRST_BYTE, uint32_t STAGE_BYTES, uint32_t END_BYTE = FV_CUDA_HOPPER_SHARED_BYTES>
struct Ring {
    static constexpr uint32_t ROOM = (END_BYTE - FIRST_BYTE) / STAGE_BYTES;
    static constexpr uint32_t STAGES = ROOM < MOST_STAGES ? ROOM : MOST_STAGES;
    uint32_t stage = 0, phase = 0;

    static DEVICE uint32_t filled(uint32_t stage) { return shared_address(shared_memory) + 8 * stage; }
    static DEVICE uint32_t emptied(uint32_t stage) { return filled(MOST_STAGES + stage); }

    static DEVICE void prepare(uint32_t consuming_warps) {
        if (threadIdx.x < STAGES) {
            asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(threadIdx.x)));
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(emptied(threadIdx.x)),
                         "r"(consuming_warps));
            fence_async_proxy();
        }
        __syncthreads();
    }

    static DEVICE void await(uint32_t barrier, uint32_t parity) {
        asm volatile("{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done "
                     "bra AGAIN;}" ::"r"(barrier),
                     "r"(parity)
                     : "memory");
    }

    DEVICE uint32_t address() const {
        return shared_address(shared_memory) + FIRST_BYTE + stage * STAGE_BYTES;
    }

    DEVICE const unsigned char *data() const { return shared_memory + FIRST_BYTE + stage * STAGE_BYTES; }

    DEVICE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            phase ^= 1;
        }
    }

    // Tells the compiler that the warp agrees on it. wgmma's descriptors then need no conversion, which would
    // take longer than a small tile's products.
    DEVICE void make_uniform() { stage = __shfl_sync(ALL_LANES, stage, 0); }

    // The producer waits for room, then copies exactly `bytes`.
    DEVICE void begin_filling(uint32_t bytes = STAGE_BYTES) const {
        await(emptied(stage), phase ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled(stage)), "r"(bytes)
                     : "memory");
    }
    DEVICE void copy(uint32_t offset, fv_cuda_address from, uint32_t bytes) const {
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                address() + offset),
            "l"(from), "r"(bytes), "r"(filled(stage))
            : "memory");
    }

    // What this reads is the first to leave L2. Other copies get no hint at all: one of evict_normal slows
    // them.
    DEVICE void copy_once(uint32_t offset, fv_cuda_address from, uint32_t bytes) const {
        uint64_t policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
                     "[%1], %2, [%3], %4;" ::"r"(address() + offset),
                     "l"(from), "r"(bytes), "r"(filled(stage)), "l"(policy)
                     : "memory");
    }

    DEVICE void copy_box(const void *tensor_map, uint32_t x, uint32_t y) const {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
                     "{%2, %3}], [%4];" ::"r"(address()),
                     "l"(tensor_map), "r"(x), "r"(y), "r"(filled(stage))
                     : "memory");
    }

    // The consumers.
    DEVICE void await_filled() const { await(filled(stage), phase); }
    DEVICE void release_previous(bool wanted = true) const {
        const uint32_t barrier = emptied((stage ? stage : STAGES) - 1), lane = wanted ? threadIdx.x % 32 : 32;
        asm volatile(
            "{.reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 _, [%0];}" ::"r"(barrier),
            "r"(lane)
            : "memory");
    }
};

// One thread of the warp. Unlike a test of threadIdx, the compiler knows that it is only one.
DEVICE bool is_elected() {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

// The block's last warpgroup produces, with one thread, and the others consume.
template <class Stages, int GROUPS, class Produce, class Consume>
DEVICE void specialise_warps(Produce produce, Consume consume) {
    Stages::prepare(GROUPS * GROUP_THREADS / 32);
    const int group =
        __shfl_sync(ALL_LANES, threadIdx.x / GROUP_THREADS, 0); // so the compiler knows it uniform
    if (group == GROUPS) {
        if (GROUPS > 1)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 24 : 32));
        if (__shfl_sync(ALL_LANES, threadIdx.x % GROUP_THREADS / 32, 0) == 0 && is_elected())
            produce();
    } else {
        if (GROUPS > 1)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(group_registers(GROUPS)));
        consume(group);
    }
}
