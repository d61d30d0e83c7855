/* Runs a grid: memory, barriers, and which lanes of which warp go next. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "ptx.h"

#define BARRIERS 16
#define COPY_BYTES 16
#define MOST_COPIES 4096

typedef struct copy {
    void *to;
    const void *from;
    int group;
} copy;

typedef struct warp {
    lanes *registers;
    int next[LANES];         /* each lane's instruction */
    uint32_t alive, waiting; /* the latter for the other lanes */
    int barrier;             /* that it waits at, or -1 */
    int copy_count, copy_group;
    copy copies[MOST_COPIES];
} warp;

typedef struct block {
    unsigned char *shared;
    warp *warps;
    unsigned arrived[BARRIERS];
    bool is_running;
    bool is_reversed; /* its last warp goes first */
} block;

typedef struct mbarrier {
    int32_t bytes;
    uint16_t pending;
    uint8_t count, phase;
} mbarrier;

/* Something happened that another warp may be waiting for. */
static bool moved;

void fault(const step *s, const char *what) {
    die("%s, in warp %u of block %u of %s, at %.*s", what, s->registers[2 * THREAD_X].u[0] / LANES,
        s->registers[2 * BLOCK_X].u[0], s->launch->kernel->name, (int)strcspn(s->instruction->text, ";"),
        s->instruction->text);
}

/* ---- Memory ---- */

static size_t shared_size(const launch *l) {
    return (size_t)l->kernel->static_bytes + l->dynamic_bytes;
}

void *shared_bytes(const step *s, uint32_t address, size_t bytes, size_t alignment) {
    address -= FIRST_SHARED_BYTE;
    if (address + bytes > shared_size(s->launch) || (address & (alignment - 1)))
        fault(s, "an address in shared memory is out of range or misaligned");
    return s->shared + address;
}

static uint64_t wide(const lanes *from, int lane) {
    return (uint64_t)from[1].u[lane] << 32 | from->u[lane];
}

static void *global_bytes(const step *s, uint64_t address, size_t bytes, size_t alignment) {
    if (!is_allocated(address, bytes) || (address & (alignment - 1)))
        fault(s, "a global address is out of range or misaligned");
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

#define EACH_ACTIVE_LANE                                                                                     \
    for (uint32_t left = s->active, lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

/* Checks the range that the warp touches once. Returns what each lane's offset counts from. */
static unsigned char *locate(const step *s, const lanes *address, size_t bytes, uint32_t offsets[LANES]) {
    const instruction *in = s->instruction;
    uint64_t all[LANES], least = UINT64_MAX, most = 0, any = 0;
    EACH_LANE
        all[lane] = in->detail == GLOBAL ? wide(address, lane) + in->offset : address->u[lane] + in->offset;
    const uint64_t first = all[__builtin_ctz(s->active)];
    EACH_LANE {
        const uint64_t own = s->active & bit_of[lane] ? all[lane] : first;
        least = FV_MIN(least, own);
        most = FV_MAX(most, own);
        any |= own;
    }
    EACH_LANE
        offsets[lane] = (uint32_t)(all[lane] - least);
    if (any & (bytes - 1))
        fault(s, "an address is misaligned");
    return in->detail == GLOBAL   ? global_bytes(s, least, most - least + bytes, 1)
           : in->detail == SHARED ? shared_bytes(s, (uint32_t)least, most - least + bytes, 1)
                                  : (unsigned char *)s->launch->parameters + least;
}

static void load_or_store(const step *s) {
    const instruction *in = s->instruction;
    const bool stores = in->operation == STORE;
    const size_t size = in->type == U8 ? 1 : in->type == U16 ? 2 : in->type == U64 || in->type == S64 ? 8 : 4;
    const int count = in->count - 1;
    uint32_t offsets[LANES];
    unsigned char *at = locate(s, operand(s, stores ? 0 : count), (size_t)count * size, offsets);
    for (int i = 0; i < count; i++) {
        lanes *value = operand(s, stores + i);
        for (size_t part = 0; 4 * part < size; part++, at += FV_MIN(size, 4)) {
            uint32_t *words = value[part].u;
            if (stores && size < 4)
                EACH_ACTIVE_LANE
                    memcpy(at + offsets[lane], words + lane, size);
            else if (stores)
                EACH_ACTIVE_LANE
                    memcpy(at + offsets[lane], words + lane, 4);
            else if (size < 4)
                EACH_ACTIVE_LANE
                    words[lane] = at[offsets[lane]] | (size == 2 ? at[offsets[lane] + 1] << 8 : 0);
            else
                EACH_ACTIVE_LANE
                    memcpy(words + lane, at + offsets[lane], 4);
        }
        if (size < 8 && in->widens)
            EACH_ACTIVE_LANE
                value[1].u[lane] = in->type == S32 && (int32_t)value->u[lane] < 0 ? UINT32_MAX : 0;
    }
    moved |= stores;
}

static void point_at_parameter(const step *s) {
    lanes low, high;
    EACH_LANE {
        const uint64_t address = (uintptr_t)s->launch->parameters + operand(s, 1)->u[lane];
        low.u[lane] = (uint32_t)address;
        high.u[lane] = (uint32_t)(address >> 32);
    }
    write_register(s, operand(s, 0), &low);
    write_register(s, operand(s, 0) + 1, &high);
}

/* Until the copy is awaited, its place holds NaN. */
static void begin_copies(const step *s, warp *w) {
    EACH_ACTIVE_LANE {
        if (w->copy_count == MOST_COPIES)
            fault(s, "too many copies are under way");
        void *to = shared_bytes(s, operand(s, 0)->u[lane], COPY_BYTES, COPY_BYTES);
        static const uint8_t zeros[COPY_BYTES];
        const bool clears = s->instruction->count > 3 && operand(s, 3)->u[lane] == 0;
        const void *from =
            clears ? zeros : global_bytes(s, wide(operand(s, 1), lane), COPY_BYTES, COPY_BYTES);
        w->copies[w->copy_count++] = (copy){memset(to, 0xff, COPY_BYTES), from, w->copy_group};
    }
}

static void await_copies(warp *w, int pending) {
    int done = 0;
    for (; done < w->copy_count && w->copies[done].group < w->copy_group - pending; done++)
        memcpy(w->copies[done].to, w->copies[done].from, COPY_BYTES);
    w->copy_count -= done;
    memmove(w->copies, w->copies + done, (size_t)w->copy_count * sizeof *w->copies);
}

/* ---- The copy engine and its barriers ---- */

static mbarrier *mbarrier_at(const step *s, int index, int lane) {
    return shared_bytes(s, operand(s, index)->u[lane], sizeof(mbarrier), sizeof(mbarrier));
}

static void arrive(const step *s, mbarrier *at, int arrivals, int32_t bytes) {
    if (at->pending < arrivals)
        fault(s, "a barrier has too many arrivals");
    at->pending -= arrivals;
    at->bytes += bytes;
    if (!at->pending && !at->bytes)
        *at = (mbarrier){.pending = at->count, .count = at->count, .phase = !at->phase};
    moved = true;
}

static void copy_bulk(const step *s, int lane) {
    const uint32_t bytes = operand(s, 2)->u[lane];
    if (bytes % COPY_BYTES)
        fault(s, "a bulk copy is no multiple of 16 bytes");
    memcpy(shared_bytes(s, operand(s, 0)->u[lane], bytes, COPY_BYTES),
           global_bytes(s, wide(operand(s, 1), lane), bytes, COPY_BYTES), bytes);
    arrive(s, mbarrier_at(s, 3, lane), 0, -(int32_t)bytes);
}

static void copy_box(const step *s, int lane) {
    const tensor_map *map =
        (const void *)(uintptr_t)wide(operand(s, 1), lane); // NOLINT(performance-no-int-to-ptr)
    const size_t x = operand(s, 2)->u[lane], y = operand(s, 3)->u[lane];
    const size_t bytes = sizeof(float) * map->box_columns * map->box_rows;
    const size_t inside = x < map->columns ? FV_MIN(map->box_columns, map->columns - x) * sizeof(float) : 0;
    float *to = memset(shared_bytes(s, operand(s, 0)->u[lane], bytes, 128), 0, bytes);
    for (size_t row = y; inside && row < FV_MIN(y + map->box_rows, map->rows); row++, to += map->box_columns)
        memcpy(to, global_bytes(s, (uintptr_t)(map->values + x) + row * map->pitch, inside, COPY_BYTES),
               inside);
    arrive(s, mbarrier_at(s, 4, lane), 0, -(int32_t)bytes);
}

static bool test_mbarrier(const step *s) {
    bool all = true;
    EACH_ACTIVE_LANE
        all &= operand(s, 0)->u[lane] = mbarrier_at(s, 1, lane)->phase != operand(s, 2)->u[lane];
    return all;
}

/* ---- Warps ---- */

static unsigned warp_count(const launch *l) {
    return l->threads / LANES;
}

static void reach_barrier(const step *s, block *b, warp *w) {
    const uint32_t index = operand(s, 0)->u[0];
    if (index >= BARRIERS)
        fault(s, "there is no such barrier");
    unsigned wanted = 0;
    for (unsigned i = 0; i < warp_count(s->launch); i++)
        wanted += b->warps[i].alive ? LANES : 0;
    w->barrier = s->instruction->detail ? (int)index : -1;
    b->arrived[index] += LANES;
    moved = true;
    if (b->arrived[index] < (s->instruction->count > 1 ? operand(s, 1)->u[0] : wanted))
        return;
    b->arrived[index] = 0;
    for (unsigned i = 0; i < warp_count(s->launch); i++)
        if (b->warps[i].barrier == (int)index)
            b->warps[i].barrier = -1;
}

/* Returns whether the warp can go on. */
static bool execute(const step *s, block *b, warp *w) {
    const instruction *in = s->instruction;
    switch (in->operation) {
    case NOTHING:
    case SYNC_WARP: break;
    case PARAMETER_ADDRESS: point_at_parameter(s); break;
    case LOAD:
    case STORE:
    case POLL: load_or_store(s); break;
    case COPY: begin_copies(s, w); break;
    case COMMIT_COPIES: w->copy_group++; break;
    case AWAIT_COPIES: await_copies(w, (int)operand(s, 0)->u[0]); break;
    case COPY_BULK:
        EACH_ACTIVE_LANE
            copy_bulk(s, lane);
        break;
    case COPY_BOX:
        EACH_ACTIVE_LANE
            copy_box(s, lane);
        break;
    case MBARRIER_INIT:
        EACH_ACTIVE_LANE
            *mbarrier_at(s, 0, lane) = (mbarrier){.pending = (uint16_t)operand(s, 1)->u[lane],
                                                  .count = (uint8_t)operand(s, 1)->u[lane]};
        break;
    case MBARRIER_ARRIVE:
        EACH_ACTIVE_LANE
            arrive(s, mbarrier_at(s, 1, lane), 1, in->detail ? (int32_t)operand(s, 2)->u[lane] : 0);
        break;
    case MBARRIER_TEST: return test_mbarrier(s);
    case BARRIER: reach_barrier(s, b, w); return w->barrier < 0;
    case SHUFFLE_XOR:
    case SHUFFLE:
    case VOTE:
    case ELECT:
    case LOAD_MATRICES: exchange(s); break;
    case MMA:
    case WGMMA: multiply_matrices(s); break;
    default: calculate(s);
    }
    return true;
}

static uint32_t lanes_at(const warp *w, int index) {
    uint32_t found = 0;
    EACH_LANE
        found |= bit_of[lane] & -(w->next[lane] == index);
    return found & w->alive;
}

static void send(warp *w, uint32_t which, int index) {
    EACH_LANE
        w->next[lane] = which & bit_of[lane] ? index : w->next[lane];
}

/* The first instruction from `least` on that one of these lanes is at. */
static int earliest(const warp *w, uint32_t which, int least) {
    int first = INT32_MAX;
    EACH_LANE
        first = FV_MIN(first,
                       ((which & bit_of[lane]) != 0) & (w->next[lane] >= least) ? w->next[lane] : INT32_MAX);
    return first;
}

static uint32_t passing(const step *s, uint32_t together) {
    const instruction *in = s->instruction;
    if (!in->guard)
        return together;
    uint32_t set = 0;
    EACH_LANE
        set |= bit_of[lane] & -(s->registers[in->guard].u[lane] & 1);
    return together & (in->negated ? ~set : set);
}

/* Runs the lanes that are furthest behind, until they branch or meet others. Returns whether the warp can go
 * on. */
static bool run_lanes(step *s, block *b, warp *w) {
    int index = earliest(w, w->alive & ~w->waiting, 0);
    if (index == INT32_MAX)
        fault(s, "lanes wait for each other in different places");
    const uint32_t together = lanes_at(w, index);
    const int others = together == w->alive ? INT32_MAX : earliest(w, w->alive, index + 1);
    w->waiting &= ~together;
    bool goes_on = true, polled = false;
    for (; goes_on && index != others; index++) {
        const instruction *in = s->instruction = &s->launch->kernel->code[index];
        if (in->operation >= SYNC_WARP && together != w->alive) {
            w->waiting |= together;
            break;
        }
        s->active = passing(s, together);
        if (!s->active)
            continue;
        if (in->operation == BRANCH || in->operation == EXIT) {
            send(w, together, index + 1);
            send(w, s->active, in->offset);
            if (in->operation == EXIT) {
                w->alive &= ~s->active;
                w->waiting = 0;
                moved = true;
            }
            return !polled || in->offset > index;
        }
        polled |= in->operation == POLL;
        goes_on = execute(s, b, w);
    }
    send(w, together, index);
    return goes_on;
}

/* ---- Blocks ---- */

static void start_block(const launch *l, block *b, unsigned index) {
    const size_t registers = (size_t)l->kernel->register_count;
    if (!b->warps) {
        b->shared = malloc(shared_size(l) + 1);
        b->warps = malloc(warp_count(l) * (sizeof(warp) + registers * sizeof(lanes)));
        if (!b->shared || !b->warps)
            die("out of memory");
    }
    memset(b->shared, 0xff, shared_size(l));
    memset(b->arrived, 0, sizeof b->arrived);
    b->is_running = true;
    b->is_reversed = index % 2;
    for (unsigned i = 0; i < warp_count(l); i++) {
        warp *w = memset(&b->warps[i], 0, offsetof(warp, copies));
        w->registers = (lanes *)(b->warps + warp_count(l)) + i * registers;
        w->alive = UINT32_MAX;
        w->barrier = -1;
        const uint32_t values[SPECIAL_COUNT] = {
            [THREAD_X] = i * LANES,          [THREADS_X] = l->threads, [BLOCK_X] = index % l->blocks_x,
            [BLOCK_Y] = index / l->blocks_x, [BLOCKS_X] = l->blocks_x, [BLOCKS_Y] = l->blocks_y};
        for (int special = 0; special < SPECIAL_COUNT; special++)
            EACH_LANE
                w->registers[2 * special].u[lane] = values[special] + (special == THREAD_X ? lane : 0);
    }
}

static void run_block(const launch *l, block *b) {
    b->is_running = false;
    for (unsigned i = 0; i < warp_count(l); i++) {
        warp *w = &b->warps[b->is_reversed ? warp_count(l) - 1 - i : i];
        step s = {
            .instruction = l->kernel->code, .launch = l, .registers = w->registers, .shared = b->shared};
        while (w->alive && w->barrier < 0 && run_lanes(&s, b, w)) {
        }
        b->is_running |= w->alive != 0;
    }
}

/* Another block starts only when those that run can do no more, and each multiprocessor holds one. Every
 * other grid starts from its end. */
void run_grid(const launch *l) {
    enum { STILL_ROUNDS = 3 };
    static unsigned grids;
    grids++;
    block *blocks = allocate(l->multiprocessors * sizeof *blocks);
    const unsigned count = l->blocks_x * l->blocks_y;
    for (unsigned started = 0, running = 0, still = 0; running || started < count;) {
        if (!running || still == STILL_ROUNDS) {
            if (started == count || running == l->multiprocessors)
                die("%s is deadlocked", l->kernel->name);
            block *idle = blocks;
            while (idle->is_running)
                idle++;
            start_block(l, idle, grids % 2 ? count - 1 - started : started);
            started++;
            running++;
        }
        moved = false;
        for (block *b = blocks; b < blocks + l->multiprocessors; b++)
            if (b->is_running) {
                run_block(l, b);
                running -= !b->is_running;
            }
        still = moved ? 0 : still % STILL_ROUNDS + 1;
    }
    for (unsigned i = 0; i < l->multiprocessors; i++) {
        free(blocks[i].shared);
        free(blocks[i].warps);
    }
    free(blocks);
}
