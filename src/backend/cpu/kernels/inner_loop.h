/* The loop that takes nine tenths of the time: tile[row] = the sum over steps of a[row, step] * b[step]. */

INLINE void sum_tile_in_c(int rows, const fv_word *a, size_t row_stride, size_t step_stride, const fv_word *b,
                          int steps, sums tile[TILE_ROWS][2]) {
    FV_UNROLL
    for (int row = 0; row < rows; row++)
        tile[row][0] = tile[row][1] = (sums){0};
    for (int step = 0; step < steps; step++, a += step_stride, b += PANEL_WIDTH) {
        const words left = (words)load(b), right = (words)load(b + LANES);
        FV_UNROLL
        for (int row = 0; row < rows; row++) {
            const words broadcast = a[row * row_stride] + (words){0};
            tile[row][0] = add_products(tile[row][0], broadcast, left);
            tile[row][1] = add_products(tile[row][1], broadcast, right);
        }
    }
}

/* The tile needs every register, and compilers copy or spill some sums in every step. So on x86 the same
 * loop is spelled out, wherever its shape is known when compiling. Sanitizers get the one that they can see.
 *
 * Registers: 0 and 1 the panel, 2 the broadcast, 3 a product, and from 4 on a left and a right sum a row. */
#if defined(VECTOR_REGISTER) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang_analyzer__)

// clang-format off
#define V "%%" VECTOR_REGISTER
#define FIRST_16_REGISTERS "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

#define ROW(row, left, right, body) ".if " #row " < %c[rows]\n" body(#row, V #left, V #right) ".endif\n"
#define EACH_ROW(body) \
    ROW(0, 4, 5, body) ROW(1, 6, 7, body) ROW(2, 8, 9, body) ROW(3, 10, 11, body) \
    ROW(4, 12, 13, body) ROW(5, 14, 15, body) ROW(6, 16, 17, body) ROW(7, 18, 19, body) \
    ROW(8, 20, 21, body) ROW(9, 22, 23, body) ROW(10, 24, 25, body) ROW(11, 26, 27, body)

#define CLEAR(row, left, right) \
    "vxorps " left "," left "," left "\n" \
    "vxorps " right "," right "," right "\n"
#define KEEP(row, left, right) \
    "vmovups " left ",2*" row "*%c[vector](%[tile])\n" \
    "vmovups " right ",(2*" row "+1)*%c[vector](%[tile])\n"
#define BROADCAST(row) "vpbroadcastd " row "*%c[row_bytes](%[a])," V "2\n"
#if defined(DOT_INSTRUCTION)
#define ADD(row, left, right) \
    BROADCAST(row) \
    DOT_INSTRUCTION " " V "0," V "2," left "\n" \
    DOT_INSTRUCTION " " V "1," V "2," right "\n"
#else
#define ADD(row, left, right) \
    BROADCAST(row) \
    "vpmaddwd " V "0," V "2," V "3\n" \
    "vpmaddwd " V "1," V "2," V "2\n" \
    "vpaddd " V "3," left "," left "\n" \
    "vpaddd " V "2," right "," right "\n"
#endif
#define STEP(index) \
    "vmovups 2*" #index "*%c[vector](%[b])," V "0\n" \
    "vmovups (2*" #index "+1)*%c[vector](%[b])," V "1\n" \
    EACH_ROW(ADD) \
    "add %[step_bytes],%[a]\n"

INLINE void sum_tile(int rows, const fv_word *a, size_t row_stride, size_t step_stride, const fv_word *b,
                     int steps, sums tile[TILE_ROWS][2]) {
    if (!__builtin_constant_p(rows) || !__builtin_constant_p(row_stride)) {
        sum_tile_in_c(rows, a, row_stride, step_stride, b, steps, tile);
        return;
    }
    __asm__ volatile(
        EACH_ROW(CLEAR)
        "sub $4,%[steps]\n"
        "jl 2f\n"
        ".p2align 5\n"
        "1:\n"
        STEP(0) STEP(1) STEP(2) STEP(3)
        "add $8*%c[vector],%[b]\n"
        "sub $4,%[steps]\n"
        "jge 1b\n"
        "2:\n"
        "add $4,%[steps]\n"
        "jz 4f\n"
        "3:\n"
        STEP(0)
        "add $2*%c[vector],%[b]\n"
        "dec %[steps]\n"
        "jnz 3b\n"
        "4:\n"
        EACH_ROW(KEEP)
        : [a] "+&r"(a), [b] "+&r"(b), [steps] "+&r"(steps)
        : [tile] "r"(tile), [step_bytes] "r"(step_stride * sizeof *a), [rows] "i"(rows),
          [row_bytes] "i"(row_stride * sizeof *a), [vector] "i"(sizeof(sums))
        : "cc", "memory", VECTOR_CLOBBERS);
}
// clang-format on

#else
#define sum_tile sum_tile_in_c
#endif
