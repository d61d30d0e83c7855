#include "weights/gguf_keys.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/half.h"

enum value_type { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, TYPE_COUNT };
/* For strings and arrays, the least that they take. */
static const uint8_t value_size[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

enum {
    MAX_KEYS = 65536,
    MAX_NAME = 1024,
    MAX_NESTING = 8,
    MAX_KEPT_STRING = 8192,
    MAX_KEPT_ARRAY = 4096,
    MAX_KEPT_ITEMS = 1 << 18, /* in all arrays together, which bounds the memory that a file can claim */
};

/* `count` values of one type. */
typedef struct run {
    uint64_t type, count;
} run;

static fovea_status check_made(const fv_cursor *cursor, bool made) {
    return made ? FOVEA_OK : FV_NO_MEMORY(cursor->error, "the GGUF header");
}

static fovea_status read_type(fv_cursor *cursor, uint64_t *type) {
    FV_TRY(fv_cursor_number(cursor, 4, type));
    if (*type >= TYPE_COUNT)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "unknown value type %" PRIu64, *type);
    return FOVEA_OK;
}

static fovea_status read_array_head(fv_cursor *cursor, run *items) {
    FV_TRY(read_type(cursor, &items->type));
    FV_TRY(fv_cursor_number(cursor, 8, &items->count));
    return fv_cursor_expect(cursor, items->count, value_size[items->type]);
}

static fovea_status skip_flat(fv_cursor *cursor, run items) {
    if (items.type != STRING)
        return fv_cursor_skip(cursor, items.count, value_size[items.type]);
    for (uint64_t i = 0, length; i < items.count; i++) {
        FV_TRY(fv_cursor_number(cursor, 8, &length));
        FV_TRY(fv_cursor_skip(cursor, length, 1));
    }
    return FOVEA_OK;
}

static fovea_status skip_items(fv_cursor *cursor, run items) {
    run pending[MAX_NESTING] = {items};
    for (int depth = 0; depth >= 0;) {
        run *top = &pending[depth];
        if (top->type != ARRAY || top->count == 0) {
            FV_TRY(skip_flat(cursor, *top));
            depth--;
        } else if (++depth == MAX_NESTING) {
            return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "arrays are nested too deeply");
        } else {
            top->count--;
            FV_TRY(read_array_head(cursor, &pending[depth]));
        }
    }
    return FOVEA_OK;
}

/* Text that is not UTF-8 keeps its ASCII, with '?' for the rest. NULs become '?' too. */
static json_t *text_to_json(char *text, size_t length) {
    json_t *string = memchr(text, 0, length) ? NULL : json_stringn(text, length);
    if (string)
        return string;
    for (size_t i = 0; i < length; i++)
        if (text[i] == 0 || (unsigned char)text[i] > 0x7f)
            text[i] = '?';
    return json_stringn(text, length);
}

/* Null if it is longer than `limit`. */
static fovea_status read_string(fv_cursor *cursor, size_t limit, json_t **value) {
    char text[MAX_KEPT_STRING];
    uint64_t length;
    *value = json_null();
    FV_TRY(fv_cursor_number(cursor, 8, &length));
    if (length > limit)
        return fv_cursor_skip(cursor, length, 1);
    FV_TRY(fv_cursor_read(cursor, text, length));
    *value = text_to_json(text, length);
    return check_made(cursor, *value != NULL);
}

fovea_status fv_gguf_read_name(fv_cursor *cursor, json_t **name) {
    FV_TRY(read_string(cursor, MAX_NAME, name));
    if (json_is_null(*name))
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL,
                       "the header is damaged: a name is longer than %d bytes", MAX_NAME);
    return FOVEA_OK;
}

static json_t *real_to_json(double real) {
    return isfinite(real) ? json_real(real) : json_null();
}

static json_t *number_to_json(uint64_t type, uint64_t bits) {
    double real;
    switch (type) {
    case I8: return json_integer((int8_t)bits);
    case I16: return json_integer((int16_t)bits);
    case I32: return json_integer((int32_t)bits);
    case I64: return json_integer((int64_t)bits);
    case BOOL: return json_boolean(bits);
    case F32: return real_to_json(fv_f32_from_bits((uint32_t)bits));
    case F64: memcpy(&real, &bits, sizeof real); return real_to_json(real);
    default: return bits > INT64_MAX ? json_real((double)bits) : json_integer((json_int_t)bits);
    }
}

static fovea_status read_scalar(fv_cursor *cursor, uint64_t type, json_t **value) {
    if (type == STRING)
        return read_string(cursor, MAX_KEPT_STRING, value);
    uint64_t bits;
    FV_TRY(fv_cursor_number(cursor, value_size[type], &bits));
    *value = number_to_json(type, bits);
    return check_made(cursor, *value != NULL);
}

/* `*value` is the caller's to release, after a failure too. */
static fovea_status read_value(fv_cursor *cursor, uint64_t *kept_items, json_t **value) {
    uint64_t type;
    FV_TRY(read_type(cursor, &type));
    if (type != ARRAY)
        return read_scalar(cursor, type, value);
    run items;
    FV_TRY(read_array_head(cursor, &items));
    if (items.type == ARRAY || items.count > MAX_KEPT_ARRAY || *kept_items + items.count > MAX_KEPT_ITEMS) {
        *value = json_null();
        return skip_items(cursor, items);
    }
    *kept_items += items.count;
    *value = json_array();
    for (uint64_t i = 0; i < items.count; i++) {
        json_t *item;
        FV_TRY(read_scalar(cursor, items.type, &item));
        FV_TRY(check_made(cursor, json_array_append_new(*value, item) == 0));
    }
    return FOVEA_OK;
}

static fovea_status read_pair(fv_cursor *cursor, const char *key, uint64_t *kept_items, json_t *config) {
    if (json_object_get(config, key))
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "key %s appears twice", key);
    json_t *value = NULL;
    fovea_status status = read_value(cursor, kept_items, &value);
    if (status == FOVEA_OK)
        status = check_made(cursor, json_object_set(config, key, value) == 0);
    else
        fv_add_context(cursor->error, "key %s", key);
    json_decref(value);
    return status;
}

fovea_status fv_gguf_read_keys(fv_cursor *cursor, uint64_t count, json_t *config) {
    if (count > MAX_KEYS)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "the header is damaged: it claims %" PRIu64 " keys",
                       count);
    uint64_t kept_items = 0;
    for (uint64_t i = 0; i < count; i++) {
        json_t *key;
        FV_TRY(fv_gguf_read_name(cursor, &key));
        const fovea_status status = read_pair(cursor, json_string_value(key), &kept_items, config);
        json_decref(key);
        FV_TRY(status);
    }
    return FOVEA_OK;
}
