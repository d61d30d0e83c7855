/* A libcuda.so.1 that runs fovea's kernels on the CPU, by interpreting the PTX that the build leaves beside
 * each fatbin. So what runs is nvcc's reading of the kernels, inline assembly included, under the real host
 * code.
 *
 * It is as unkind as a card may be. New memory holds NaN, every access is checked for range and alignment, a
 * warp runs ahead until it must wait, and copies and streams do nothing until they are awaited. A fault, a
 * deadlock or an unknown instruction ends the process with a message. It says nothing of speed or of what
 * ptxas does, and wgmma, bulk copies and kernels each end before the next starts.
 *
 * The cards are those of ../mock/cuda.c. */
#ifndef FV_EMULATOR_PTX_H
#define FV_EMULATOR_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LANES 32
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
/* Hopper keeps this much of shared memory for itself, so no address is 0. */
#define FIRST_SHARED_BYTE 1024

/* A table, where a shift would keep loops from vectorising. */
#define FOUR_BITS(n) 1u << (n), 2u << (n), 4u << (n), 8u << (n)
static const uint32_t bit_of[LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                       FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

/* A register of a warp. One of 64 bits is two of these, the low words first. */
typedef union lanes {
    uint32_t u[LANES];
    float f[LANES];
} lanes;

/* Each has two registers, of which the second stays 0. */
enum { SINK, THREAD_X, THREADS_X, BLOCK_X, BLOCK_Y, BLOCKS_X, BLOCKS_Y, SPECIAL_COUNT };

typedef enum type { U8, U16, U32, U64, S16, S32, S64, F16, F16X2, F32, PREDICATE } type;
typedef enum space { GLOBAL, SHARED, PARAMETER } space;
/* The outcomes of a comparison. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// clang-format off
typedef enum operation {
    /* Within a lane. */
    MOVE, ADD, SUBTRACT, MULTIPLY, MULTIPLY_HIGH, MULTIPLY_WIDE, MULTIPLY_ADD, MULTIPLY_ADD_WIDE, DIVIDE, REMAINDER,
    MINIMUM, MAXIMUM, NEGATE, ABSOLUTE, AND, OR, XOR, NOT, SHIFT_LEFT, SHIFT_RIGHT, INSERT_BITS, EXTRACT_BITS, COMPARE,
    SELECT, COPY_SIGN, EXP2, TANH, RECIPROCAL, RECIPROCAL_ROOT, CEILING, TRUNCATE, CONVERT,
    /* With memory, or with other warps. */
    NOTHING, BRANCH, EXIT, PARAMETER_ADDRESS, LOAD, POLL, STORE, COPY, COMMIT_COPIES, AWAIT_COPIES, COPY_BULK, COPY_BOX,
    MBARRIER_INIT, MBARRIER_ARRIVE, MBARRIER_TEST,
    /* From here on, all lanes of the warp must take part. */
    SYNC_WARP, BARRIER, SHUFFLE_XOR, SHUFFLE, VOTE, ELECT, LOAD_MATRICES, MMA, WGMMA
} operation;
// clang-format on

typedef struct instruction {
    operation operation;
    int detail;      /* a space, the outcomes that compare true, or a flag; see the table in parse.c */
    type type, from; /* the first and the last that it names */
    int guard;       /* a predicate, or SINK */
    bool negated;    /* the guard is */
    bool unpacks;    /* its first operand is a list */
    bool widens;     /* its first operand has 64 bits, whatever the type */
    int count;
    const int *operands; /* registers; constants count down from -2 */
    int offset;          /* of an address; of a branch, its target */
    const char *text;
} instruction;

typedef struct kernel {
    char name[64];
    instruction *code;
    int *operands;
    lanes *constants; /* the end of them */
    int register_count, parameter_bytes, most_threads, static_bytes, most_dynamic_bytes;
    struct kernel *next;
} kernel;

/* What this driver keeps in a CUtensorMap. */
typedef struct tensor_map {
    const float *values;
    uint64_t columns, rows, pitch;
    uint32_t box_columns, box_rows;
} tensor_map;

typedef struct launch {
    const kernel *kernel;
    unsigned blocks_x, blocks_y, threads, dynamic_bytes, multiprocessors;
    _Alignas(64) unsigned char parameters[512];
} launch;

/* What one instruction sees. */
typedef struct step {
    const instruction *instruction;
    const launch *launch;
    lanes *registers;
    unsigned char *shared;
    uint32_t active; /* a bit for each lane */
} step;

static inline lanes *operand(const step *s, int index) {
    const int at = s->instruction->operands[index];
    return (at < 0 ? s->launch->kernel->constants : s->registers) + at;
}

/* ---- parse.c ---- */

/* NULL if the text has no such kernel. It points into the text. */
kernel *parse_kernel(const char *ptx, const char *wanted);
void free_kernel(kernel *parsed);

/* ---- arithmetic.c ---- */

void calculate(const step *s);
void exchange(const step *s);
void multiply_matrices(const step *s);
void write_register(const step *s, lanes *to, const lanes *values);

/* ---- blocks.c ---- */

void run_grid(const launch *l);
void *shared_bytes(const step *s, uint32_t address, size_t bytes, size_t alignment);
_Noreturn void fault(const step *s, const char *what);

/* ---- driver.c ---- */

bool is_allocated(uint64_t address, size_t bytes);
_Noreturn __attribute__((format(printf, 1, 2))) void die(const char *format, ...);
void *allocate(size_t bytes); /* zeroed */

#endif
