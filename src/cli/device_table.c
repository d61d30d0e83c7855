#include "cli/device_table.h"

#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "cli/report.h"
#include "device/contest.h"
#include "device/numbering.h"
#include "device/room.h"
#include "device/topology_file.h"

#define USUAL_ADDRESS_WIDTH 12

static const char *or_dash(const char *text) {
    return text && *text ? text : "-";
}

/* Virtual machines have domains of more than four digits. */
static int address_width(const fv_topology *topology) {
    size_t width = USUAL_ADDRESS_WIDTH;
    for (int i = 0; i < topology->count; i++)
        width = FV_MAX(width, strlen(fv_format_pci(topology->entries[i].pci).text));
    return (int)width;
}

static void print_entry(const fv_entry *entry, const fv_verdict *verdict, bool won, int width) {
    static const char *const answers[] = {[FV_UNKNOWN] = "?", [FV_NO] = "no", [FV_YES] = "yes"};
    fv_print_line(stdout, "%c %-8s  %-*s  %-10s  %8" PRId64 "  %8" PRId64 "  %-6s  %-6s  %-8s  %s",
                  won ? '*' : ' ', or_dash(verdict->name), width, or_dash(fv_format_pci(entry->pci).text),
                  fv_type_words[entry->type], verdict->free_mib, fv_size_mib(entry),
                  answers[verdict->display], answers[verdict->engine], or_dash(entry->driver),
                  entry->description);
    if (!won)
        fv_print_line(stdout, "%12snot chosen: %s", "", verdict->why);
}

static void print_need(const fv_need *need) {
    if (need->resident_mib)
        printf("need: %" PRId64 " MiB resident, %" PRId64 " MiB streamed\n", need->resident_mib,
               need->streamed_mib);
    else
        printf("need: unknown without -m MODEL, so every device counts as having room\n");
}

void fv_print_device_table(const fv_topology *topology, const fv_choice *choice) {
    const int width = address_width(topology);
    if (topology->count)
        printf("  %-8s  %-*s  %-10s  %8s  %8s  %-6s  %-6s  %-8s  %s\n", "name", width, "address", "type",
               "free MiB", "size MiB", "screen", "engine", "driver", "description");
    for (int i = 0; i < topology->count; i++)
        print_entry(&topology->entries[i], &choice->verdicts[i],
                    choice->count && choice->candidates[0].entry == i, width);
    printf("%c cpu\n\n", choice->count && choice->candidates[0].entry == FV_CPU_ENTRY ? '*' : ' ');
    for (fovea_backend api = FOVEA_BACKEND_VULKAN; api <= FOVEA_BACKEND_CUDA; api++)
        if (topology->trouble[api][0])
            fv_print_line(stdout, "%s: %s", fv_api_title(api), topology->trouble[api]);
    print_need(&topology->need);
    fv_print_line(stdout, "choice: %s", choice->count ? choice->reason : "none");
}

/* A card is shown under a name that works: by the entry that fovea would take, if that has one. */
static int entry_to_show(const fv_contest *contest, int card) {
    fv_entry_list ways = {0};
    fv_add_card(contest, card, &ways);
    for (int i = 0; i < ways.count; i++)
        if (contest->verdicts[ways.entries[i]].name[0])
            return ways.entries[i];
    for (int i = card; i < contest->topology->count; i++)
        if (contest->cards.of[i] == card && contest->verdicts[i].name[0])
            return i;
    return ways.count ? ways.entries[0] : card;
}

void fv_print_gpu_rows(const fv_topology *topology, const fv_request *request) {
    fv_verdict verdicts[FV_MAX_ENTRIES] = {0};
    const fv_contest contest = fv_open_contest(topology, request, verdicts);
    int rows = 0;
    for (int card = 0; card < topology->count; card++) {
        if (contest.cards.of[card] != card || topology->entries[card].type == FV_SOFTWARE)
            continue;
        const int shown = entry_to_show(&contest, card);
        const fv_entry *entry = &topology->entries[shown];
        fv_print_line(stdout, "%-10s %-*s  %-10s  %6" PRId64 " MiB  %s", or_dash(verdicts[shown].name),
                      address_width(topology),
                      or_dash(fv_format_pci(fv_card_pci(topology, &contest.cards, card)).text),
                      fv_type_words[entry->type], fv_size_mib(entry), entry->description);
        rows++;
    }
    if (!rows)
        printf("no GPU was found; \"fovea devices\" says why\n");
}
