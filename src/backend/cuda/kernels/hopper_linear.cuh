// Products on Hopper. Blocks are persistent and walk the tiles, so that the next tile's operands arrive
// during one's epilogue. Small tiles are bound by the 64 bytes that a multiprocessor receives in a cycle, and
// large ones by power: with ping-pong tiles, which hide the epilogue, the clock falls by as much. Multicast,
// fetching the next step's weights or the residual into L2, atomic sums into the residual, and a counter of
// finished blocks in place of the wait for the kernel before, all gave no clear gain either.
#pragma once

#include "hopper_operands.cuh"
#include "wgmma.cuh"

template <class Epilogue, int GROUPS, int BLOCKS, int COLUMNS> struct HopperProduct {
    static constexpr uint32_t OWN_ROWS = GROUP_ROWS * BLOCKS, ROWS = OWN_ROWS * GROUPS;
    static constexpr int GRANULE = GRANULE_OF<Epilogue>;
    static constexpr uint32_t ROW_BYTES = SLAB * sizeof(half), SLAB_BYTES = (ROWS + COLUMNS) * ROW_BYTES;
    static constexpr uint32_t LEAST_STAGE_BYTES = 16 << 10; // the angles of 16 rows of the widest head
    static constexpr uint32_t STAGE_BYTES = SLAB_BYTES > LEAST_STAGE_BYTES ? SLAB_BYTES : LEAST_STAGE_BYTES;
    static constexpr uint32_t AFFINE_BYTES = (GRANULE ? 4 : 2) * COLUMNS * sizeof(float);
    static constexpr uint32_t EARLY_STAGES = 2;
    using Stages = Ring<BARRIER_BYTES + GROUPS * AFFINE_BYTES, STAGE_BYTES>;
    using Operand = EpilogueOperand<Epilogue, ROWS, COLUMNS, STAGE_BYTES>;
    using Sums = float[BLOCKS][COLUMNS / 2];

    const fv_cuda_linear &a;

    DEVICE uint32_t first_row(uint32_t tile) const { return tile / a.column_tiles * ROWS; }
    DEVICE uint32_t first_column(uint32_t tile) const { return tile % a.column_tiles * COLUMNS; }

    // In a single wave all blocks read a weight at about the same time, and never again. It should then not
    // push the activations out of L2.
    template <bool ONCE> DEVICE void begin_stage(const Stages &ring, fv_cuda_address weights) const {
        ring.begin_filling(SLAB_BYTES);
        if (ONCE)
            ring.copy_once(ROWS * ROW_BYTES, weights, COLUMNS * ROW_BYTES);
        else
            ring.copy(ROWS * ROW_BYTES, weights, COLUMNS * ROW_BYTES);
    }

    // The first weights need not wait for the step before. More of them would hold up the first inputs. The
    // last loop sets the pace of small tiles, so it is kept short.
    template <bool ONCE> DEVICE void produce() const {
        const uint32_t weights_step = a.weight_rows * ROW_BYTES, input_step = a.input_rows * ROW_BYTES;
        if (a.accumulate)
            asm volatile("prefetch.tensormap [%0];" ::"l"(a.residual));
        Stages ring;
        for (uint32_t tile = blockIdx.x; tile < a.tiles; tile += gridDim.x) {
            const uint32_t row = first_row(tile), column = first_column(tile);
            fv_cuda_address weights = a.weights + size_t(column) * ROW_BYTES;
            fv_cuda_address input = a.on.input + size_t(row) * ROW_BYTES;
            const uint32_t early = tile == blockIdx.x ? min(a.slabs, EARLY_STAGES) : 0;
            Stages ahead = ring;
            ROLLED for (uint32_t slab = 0; slab < early; slab++, ahead.advance(), weights += weights_step)
                begin_stage<ONCE>(ahead, weights);
            await_previous_step();
            ROLLED for (uint32_t slab = 0; slab < early; slab++, ring.advance(), input += input_step)
                ring.copy(0, input, ROWS * ROW_BYTES);
            ROLLED for (uint32_t left = a.slabs - early; left; left--, ring.advance()) {
                begin_stage<ONCE>(ring, weights);
                ring.copy(0, input, ROWS * ROW_BYTES);
                weights += weights_step;
                input += input_step;
            }
            if constexpr (Operand::EXISTS)
                produce_operand<ROWS>(Operand{a, row, column}, ring);
        }
    }

    DEVICE void sum_slabs(Stages &ring, int group, Sums &sums) const {
        ring.make_uniform();
        ROLLED for (uint32_t slab = 0; slab < a.slabs; slab++, ring.advance()) {
            ring.await_filled();
            wgmma_fence();
            const uint64_t input =
                descriptor(ring.address() + group * OWN_ROWS * ROW_BYTES, CORE_BYTES, CORE * ROW_BYTES);
            const uint64_t weights =
                descriptor(ring.address() + ROWS * ROW_BYTES, CORE_BYTES, CORE * ROW_BYTES);
            UNROLL for (uint32_t step = 0; step < SLAB / 16; step++) {
                UNROLL for (int block = 0; block < BLOCKS; block++) {
                    wgmma(sums[block], moved(input, block * GROUP_ROWS * ROW_BYTES + step * 2 * CORE_BYTES),
                          moved(weights, step * 2 * CORE_BYTES), true);
                }
            }
            wgmma_commit();
            wgmma_wait<1>();
            ring.release_previous(slab > 0);
        }
    }

    DEVICE void fetch_affine(float *to, uint32_t column, int group) const {
        const uint32_t thread = threadIdx.x % GROUP_THREADS, at = 2 * column + 4 * thread;
        sync_group(group);
        if (thread < COLUMNS / 2)
            copy_async(to + 4 * thread, pointer<const float>(a.on.constants) + at);
        if (thread < COLUMNS / 2 && GRANULE)
            copy_async(to + 2 * COLUMNS + 4 * thread, pointer<const float>(a.norm.constants) + at);
        commit_copies();
    }

    // Calls visit(block, run, y, operand) for each run of 16 columns, with this thread's two rows of the
    // block.
    template <class Visit>
    DEVICE void for_each_run(Stages &ring, uint32_t tile, int own_row, const Sums &sums, const float *affine,
                             Visit visit) const {
        OperandReader<Operand, Stages> reader{{a, first_row(tile), first_column(tile)}, ring};
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            const int row = own_row + block * GROUP_ROWS;
            const float *staged = reader.await_row(row);
            UNROLL for (int run = 0; run < COLUMNS / 16; run++) {
                float4 y[2], operand[2];
                apply_affine(sums[block], affine, run, y);
                UNROLL for (int i = 0; i < 2; i++) operand[i] =
                    reader.operand.read(staged + i * CORE * reader.operand.pitch() / sizeof(float),
                                        row + i * CORE, 16 * run + threadIdx.x % 4 * 4);
                visit(block, run, y, operand);
            }
        }
        reader.release_up_to(ROWS);
    }

    DEVICE void finish(Stages &ring, uint32_t tile, int group, const Sums &sums, const float *affine) const {
        const int warp_row = group * OWN_ROWS + threadIdx.x % GROUP_THREADS / 32 * 16,
                  own_row = warp_row + threadIdx.x % 32 / 4;
        const uint32_t row = first_row(tile) + own_row, column = first_column(tile) + threadIdx.x % 4 * 4;
        if constexpr (GRANULE) {
            float4 x[COLUMNS / 16][2 * BLOCKS];
            for_each_run(ring, tile, own_row, sums, affine,
                         [&](int block, int run, const float4 *y, const float4 *before) {
                             // Rows that only fill up a core must come out finite, whatever their input.
                             UNROLL for (int i = 0; i < 2; i++) x[run][2 * block + i] =
                                 row + block * GROUP_ROWS + i * CORE < a.on.rows ? before[i] + y[i]
                                                                                 : float4{};
                         });
            NormEpilogue<GRANULE, BLOCKS, COLUMNS>{a, {row}, column}.finish(x, affine + 2 * COLUMNS);
        } else if constexpr (Operand::EXISTS) {
            for_each_run(ring, tile, own_row, sums, affine,
                         [&](int block, int run, const float4 *y, const float4 *operand) {
                             Epilogue::finish(a, Rows<2, 0>{row + block * GROUP_ROWS}, column + 16 * run, y,
                                              operand);
                         });
        } else {
            TileEpilogue<Epilogue, BLOCKS, GROUP_ROWS, COLUMNS, 1>(a, first_row(tile) + warp_row,
                                                                   first_column(tile))
                .finish(sums, affine);
        }
    }

    DEVICE void consume(int group) const {
        Stages ring;
        float *affine = reinterpret_cast<float *>(shared_memory + BARRIER_BYTES + group * AFFINE_BYTES);
        for (uint32_t tile = blockIdx.x; tile < a.tiles; tile += gridDim.x) {
            fetch_affine(affine, first_column(tile), group);
            await_previous_step();
            Sums sums = {};
            sum_slabs(ring, group, sums);
            await_copies<0>();
            sync_group(group);
            wgmma_wait<0>();
            ring.release_previous();
            UNROLL for (int block = 0; block < BLOCKS; block++) fence_registers(sums[block]);
            finish(ring, tile, group, sums, affine);
        }
    }

    DEVICE void run() const {
        specialise_warps<Stages, GROUPS>([&] { a.tiles <= gridDim.x ? produce<true>() : produce<false>(); },
                                         [&](int group) { consume(group); });
    }
};
