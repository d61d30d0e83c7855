/* Hashes, and a table keyed by them: 16 bytes a slot, where a JSON object would take ten times that. */
#ifndef FV_CLI_ENCODE_TABLE_H
#define FV_CLI_ENCODE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each extends `hash`, which starts as 0, and never gives 0. Journals and file names hold the results, so
 * they must not change. */
uint64_t fv_hash_number(uint64_t hash, uint64_t number);
uint64_t fv_hash_text(uint64_t hash, const char *text);

/* Zero-initialise it. */
typedef struct fv_table {
    struct fv_table_slot *slots;
    size_t count, capacity;
} fv_table;

/* Keys are hashes. NULL if it is absent; the pointer lasts until the next fv_table_set. */
const size_t *fv_table_find(const fv_table *table, uint64_t key);
/* False when memory runs out. */
bool fv_table_set(fv_table *table, uint64_t key, size_t value);
void fv_table_free(fv_table *table);

/* Makes room for one more element in an array that holds `count`. NULL when memory runs out; the array then
 * stays as it was. */
void *fv_make_room(void *array, size_t count, size_t *capacity, size_t element_size);

#endif
