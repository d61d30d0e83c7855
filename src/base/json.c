/* jansson's lexer cannot be told of a failed allocation, so it is left by a jump. What it has allocated by
 * then is on a list. The allocator is the whole process's: outside a load, ours passes each call on to the
 * one that it found. */
#include "base/json.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef union block {
    union block *earlier;
    max_align_t alignment;
} block;

typedef struct load {
    jmp_buf escape;
    block *latest;
} load;

static json_malloc_t found_malloc;
static json_free_t found_free;
/* Not _Thread_local: in a library that was loaded late, a thread's first use of that may itself abort for
 * lack of memory. */
static pthread_key_t current_load;

static void *allocate(size_t size) {
    load *self = pthread_getspecific(current_load);
    if (!self)
        return found_malloc(size);
    block *fresh = found_malloc(sizeof *fresh + size);
    if (!fresh)
        longjmp(self->escape, 1);
    fresh->earlier = self->latest;
    self->latest = fresh;
    return fresh + 1;
}

static void release(void *bytes) {
    if (!pthread_getspecific(current_load))
        found_free(bytes);
}

/* As the library is loaded, so before any thread of ours can be inside jansson. */
__attribute__((constructor)) static void take_allocator(void) {
    if (pthread_key_create(&current_load, NULL) != 0)
        return;
    json_get_alloc_funcs(&found_malloc, &found_free);
    json_set_alloc_funcs(allocate, release);
}

static bool holds_allocator(void) {
    json_malloc_t present;
    json_get_alloc_funcs(&present, NULL);
    return present == allocate;
}

__attribute__((destructor)) static void return_allocator(void) {
    if (holds_allocator())
        json_set_alloc_funcs(found_malloc, found_free);
}

/* The jump lands here, and all that changes meanwhile lives in the caller's frame. */
static bool load_onto_list(load *self, const char *text, size_t size, size_t flags, json_t **root,
                           json_error_t *fault) {
    if (setjmp(self->escape))
        return false;
    if (pthread_setspecific(current_load, self) != 0)
        return false;
    *root = json_loadb(text, size, flags, fault);
    return true;
}

fovea_status fv_json_load(const char *text, size_t size, size_t flags, json_t **root, json_error_t *fault,
                          fovea_error *error) {
    if (!holds_allocator()) { /* the program has set its own since, and answers for its failures */
        *root = json_loadb(text, size, flags, fault);
        return FOVEA_OK;
    }
    load self = {.latest = NULL};
    json_t *listed = NULL;
    const bool finished = load_onto_list(&self, text, size, flags, &listed, fault);
    pthread_setspecific(current_load, NULL);
    *root = json_deep_copy(listed);
    for (block *earlier; self.latest; self.latest = earlier) {
        earlier = self.latest->earlier;
        found_free(self.latest);
    }
    return finished && (*root || !listed) ? FOVEA_OK : FV_NO_MEMORY(error, "reading JSON");
}

typedef struct dump {
    char *text;
    size_t size, capacity;
    bool failed; /* jansson does not always heed the callback's result */
} dump;

static int append(const char *bytes, size_t size, void *context) {
    dump *self = context;
    if (!self->failed && self->size + size >= self->capacity) {
        self->capacity = 2 * self->capacity + size + 256;
        char *grown = realloc(self->text, self->capacity);
        self->failed = !grown;
        self->text = grown ? grown : self->text;
    }
    if (self->failed)
        return -1;
    memcpy(self->text + self->size, bytes, size);
    self->size += size;
    self->text[self->size] = '\0';
    return 0;
}

char *fv_json_dump(const json_t *value, size_t flags) {
    dump self = {0};
    if (value && json_dump_callback(value, append, &self, flags) == 0 && !self.failed)
        return self.text;
    free(self.text);
    return NULL;
}
