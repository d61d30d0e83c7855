#include <setjmp.h>
#include <stdarg.h>

#include "plan/arena.h"

#include <cmocka.h>

#define BUFFERS 24
#define STEPS 60

static uint32_t seed = 1;

static int pick(int count) {
    seed = seed * 1664525 + 1013904223;
    return (int)((seed >> 8) % (uint32_t)count);
}

static void a_chain_needs_only_its_largest_neighbours(void **state) {
    (void)state;
    fv_step steps[] = {{.input = FV_NO_BUFFER, .output = 0},
                       {.input = 0, .output = 1},
                       {.input = 1, .output = 2},
                       {.input = 2, .output = 3}};
    const fv_plan plan = {.steps = steps, .step_count = 4, .buffer_count = 4, .result = 3};
    fv_slot slots[] = {{.bytes = 10}, {.bytes = 30}, {.bytes = 20}, {.bytes = 25}};
    assert_int_equal(fv_arena_place(&plan, slots), 50);
}

/* Each step stamps its output's bytes; whatever is used later must still carry its own stamp. */
static void replay(const fv_plan *plan, const fv_slot *slots, size_t size) {
    int owners[BUFFERS * 16] = {0};
    bool written[BUFFERS] = {false};
    for (int i = 0; i <= plan->step_count; i++) {
        const int output = i < plan->step_count ? plan->steps[i].output : plan->result;
        const int used[2] = {output, i < plan->step_count ? plan->steps[i].input : FV_NO_BUFFER};
        assert_true(slots[output].offset + slots[output].bytes <= size);
        for (size_t at = 0; !written[output] && at < slots[output].bytes; at++)
            owners[slots[output].offset + at] = output;
        written[output] = true;
        for (int u = 0; u < 2; u++)
            for (size_t at = 0; used[u] != FV_NO_BUFFER && at < slots[used[u]].bytes; at++)
                assert_int_equal(owners[slots[used[u]].offset + at], used[u]);
    }
}

static void live_buffers_never_share_memory(void **state) {
    (void)state;
    for (int trial = 0; trial < 300; trial++) {
        fv_step steps[STEPS];
        fv_slot slots[BUFFERS];
        for (int i = 0; i < BUFFERS; i++)
            slots[i].bytes = 1 + (size_t)pick(16);
        for (int i = 0; i < STEPS; i++)
            steps[i] = (fv_step){.input = i ? steps[i - 1 - pick(i < 3 ? i : 3)].output : FV_NO_BUFFER,
                                 .output = i * BUFFERS / STEPS};
        const fv_plan plan = {
            .steps = steps, .step_count = STEPS, .buffer_count = BUFFERS, .result = pick(BUFFERS)};
        replay(&plan, slots, fv_arena_place(&plan, slots));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_only_its_largest_neighbours),
        cmocka_unit_test(live_buffers_never_share_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
