#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arith.h"

#define CACHE_LINE 64
#define HUGE_PAGE (2 * FV_MIB)

void *fv_alloc_aligned(size_t size) {
    const bool huge = size >= HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, huge ? HUGE_PAGE : CACHE_LINE, FV_MAX(size, 1)) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (huge)
        madvise(block, size - size % HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return block;
}

bool fv_scratch_reserve(fv_scratch *scratch, size_t size) {
    if (scratch->data && scratch->size >= size)
        return true;
    free(scratch->data);
    scratch->data = fv_alloc_aligned(size);
    scratch->size = scratch->data ? size : 0;
    return scratch->data != NULL;
}

void fv_scratch_free(fv_scratch *scratch) {
    free(scratch->data);
    *scratch = (fv_scratch){0};
}
