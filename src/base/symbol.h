#ifndef FV_BASE_SYMBOL_H
#define FV_BASE_SYMBOL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* Sets the function pointer at `function`, which ISO C allows no cast to. `library` may be NULL. */
static inline bool fv_find_function(void *library, const char *name, void *function) {
    void *symbol = library ? dlsym(library, name) : NULL;
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

#endif
