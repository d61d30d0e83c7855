#include "image/heif_sizes.h"

#include <string.h>

#include "image/bits.h"

enum { HEVC_SEQUENCE_SET = 33, AV1_SEQUENCE_HEADER = 1, MOST_LEADING_OBUS = 16 };
/* Items by their number, so that a file of many takes linear time. Only the rare numbers of 32 bits share. */
enum { ITEM_SLOTS = 1 << 16, IS_AV1 = 1, IS_GRID = 2, IS_OVERLAY = 4 };

static void consider(fv_heif_size *largest, uint64_t width, uint64_t height) {
    const fv_heif_size size = {FV_MIN(width, UINT32_MAX), FV_MIN(height, UINT32_MAX)};
    if (fv_heif_pixels(size) > fv_heif_pixels(*largest))
        *largest = size;
}

/* ---- HEVC ---- */

static void skip_hevc_profiles(fv_bits *in, uint64_t sub_layers) {
    fv_skip_bits(in, 96);
    uint64_t optional_bits = 0;
    for (uint64_t i = 0; i < sub_layers; i++) {
        optional_bits += fv_take_bits(in, 1) * 88;
        optional_bits += fv_take_bits(in, 1) * 8;
    }
    fv_skip_bits(in, (sub_layers ? 2 * (8 - sub_layers) : 0) + optional_bits);
}

static void read_hevc_unit(fv_bits unit, fv_heif_size *largest) {
    uint8_t plain[160]; /* the size lies within this. A 3 after two zeros is an escape. */
    fv_bits in = {plain, 0, 0};
    for (uint64_t i = 0; i < unit.size && in.size < sizeof plain; i++)
        if (i < 2 || memcmp(unit.bytes + i - 2, "\0\0\3", 3) != 0)
            plain[in.size++] = unit.bytes[i];
    if ((fv_take_bits(&in, 7) & 63) != HEVC_SEQUENCE_SET)
        return;
    fv_skip_bits(&in, 9 + 4);
    skip_hevc_profiles(&in, fv_take_bits(&in, 4) >> 1);
    fv_take_golomb(&in);
    fv_skip_bits(&in, fv_take_golomb(&in) == 3); /* 4:4:4 has a flag more */
    const uint64_t width = fv_take_golomb(&in);
    consider(largest, width, fv_take_golomb(&in));
}

static void read_hevc_configuration(fv_bits in, fv_heif_size *largest) {
    fv_skip_bits(&in, 22 * 8);
    for (uint64_t arrays = fv_take_bits(&in, 8); arrays > 0; arrays--) {
        fv_skip_bits(&in, 8);
        for (uint64_t units = fv_take_bits(&in, 16); units > 0 && fv_bytes_left(&in); units--)
            read_hevc_unit(fv_take_bytes(&in, fv_take_bits(&in, 16)), largest);
    }
}

/* ---- AV1 ---- */

/* Returns the width of a buffer delay, or 0 without a decoder model. */
static uint64_t skip_av1_timing(fv_bits *in) {
    if (!fv_take_bits(in, 1))
        return 0;
    fv_skip_bits(in, 64);
    if (fv_take_bits(in, 1))
        fv_take_golomb(in);
    if (!fv_take_bits(in, 1))
        return 0;
    const uint64_t delay_bits = fv_take_bits(in, 5) + 1;
    fv_skip_bits(in, 32 + 5 + 5);
    return delay_bits;
}

static void skip_av1_operating_points(fv_bits *in) {
    const uint64_t delay_bits = skip_av1_timing(in);
    const bool has_display_delays = fv_take_bits(in, 1);
    for (uint64_t points = fv_take_bits(in, 5) + 1; points > 0; points--) {
        fv_skip_bits(in, 12);
        fv_skip_bits(in, fv_take_bits(in, 5) > 7); /* high levels have a tier */
        if (delay_bits && fv_take_bits(in, 1))
            fv_skip_bits(in, 2 * delay_bits + 1);
        if (has_display_delays && fv_take_bits(in, 1))
            fv_skip_bits(in, 4);
    }
}

static void read_av1_sequence_header(fv_bits in, fv_heif_size *largest) {
    const bool is_reduced = fv_take_bits(&in, 5) & 1;
    if (is_reduced)
        fv_skip_bits(&in, 5);
    else
        skip_av1_operating_points(&in);
    const uint64_t width_bits = fv_take_bits(&in, 4) + 1, height_bits = fv_take_bits(&in, 4) + 1;
    const uint64_t width = fv_take_bits(&in, width_bits) + 1;
    consider(largest, width, fv_take_bits(&in, height_bits) + 1);
}

static uint64_t take_leb128(fv_bits *in) {
    uint64_t value = 0, byte = 0x80;
    for (int shift = 0; shift < 56 && byte & 0x80; shift += 7) {
        byte = fv_take_bits(in, 8);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

static void read_av1_units(fv_bits in, fv_heif_size *largest) {
    for (int i = 0; i < MOST_LEADING_OBUS && fv_bytes_left(&in); i++) {
        const uint64_t header =
            fv_take_bits(&in, 8); /* 0, a type of 4 bits, has an extension, has a size, 0 */
        fv_skip_bits(&in, header & 4 ? 8 : 0);
        const fv_bits unit = fv_take_bytes(&in, header & 2 ? take_leb128(&in) : UINT64_MAX);
        if (header >> 3 == AV1_SEQUENCE_HEADER)
            read_av1_sequence_header(unit, largest);
    }
}

/* ---- The container ---- */

static bool take_type(fv_bits *in, const char *type) {
    const fv_bits name = fv_take_bytes(in, 4);
    return name.size == 4 && memcmp(name.bytes, type, 4) == 0;
}

/* Moves past the next box of this type and gives its contents, which are empty if there is none. */
static fv_bits take_box(fv_bits *in, const char *type) {
    while (fv_bytes_left(in) >= 8) {
        const uint64_t length = fv_take_bits(in, 32);
        const bool wanted = take_type(in, type);
        /* 1 announces a longer field. 0 means all the rest, and so wraps round. */
        const fv_bits contents = fv_take_bytes(in, length == 1 ? fv_take_bits(in, 64) - 16 : length - 8);
        if (wanted && contents.size)
            return contents;
    }
    return fv_take_bytes(in, 0);
}

static fv_bits first_box(fv_bits in, const char *type) {
    return take_box(&in, type);
}

static uint64_t take_version(fv_bits *in) {
    return fv_take_bits(in, 32) >> 24;
}

static void read_item_kinds(fv_bits list, uint8_t kinds[ITEM_SLOTS]) {
    static const char types[][5] = {"av01", "grid", "iovl"}; /* in the order of their flags */
    fv_skip_bits(&list, take_version(&list) ? 32 : 16);
    for (fv_bits entry; (entry = take_box(&list, "infe")).size;) {
        const uint64_t item = fv_take_bits(&entry, take_version(&entry) > 2 ? 32 : 16);
        fv_skip_bits(&entry, 16);
        for (size_t i = 0; i < FV_COUNT(types); i++) {
            fv_bits type = entry;
            kinds[item % ITEM_SLOTS] |= take_type(&type, types[i]) << i;
        }
    }
}

/* A grid has its rows and columns before its size, and an overlay a colour. */
static void read_canvas(fv_bits in, int skipped_bits, fv_heif_size *largest) {
    const int field_bits = fv_take_bits(&in, 16) & 1 ? 32 : 16;
    fv_skip_bits(&in, skipped_bits);
    const uint64_t width = fv_take_bits(&in, field_bits);
    consider(largest, width, fv_take_bits(&in, field_bits));
}

static void read_item(fv_bits source, uint64_t offset, uint64_t length, int kind, fv_heif_size *largest) {
    fv_take_bytes(&source, offset);
    const fv_bits data = fv_take_bytes(&source, length ? length : UINT64_MAX);
    if (kind & IS_AV1)
        read_av1_units(data, largest);
    if (kind & (IS_GRID | IS_OVERLAY))
        read_canvas(data, kind & IS_GRID ? 16 : 64, largest);
}

/* Each item's first extent, which lies in the file or in the box idat. */
static void read_items(fv_bits file, fv_bits meta, fv_heif_size *largest) {
    uint8_t kinds[ITEM_SLOTS] = {0};
    read_item_kinds(first_box(meta, "iinf"), kinds);
    const fv_bits inline_data = first_box(meta, "idat");
    fv_bits in = first_box(meta, "iloc");
    const uint64_t version = take_version(&in), number_bits = version < 2 ? 16 : 32;
    const uint64_t offset_bits = 8 * fv_take_bits(&in, 4), length_bits = 8 * fv_take_bits(&in, 4);
    const uint64_t base_bits = 8 * fv_take_bits(&in, 4),
                   index_bits = 8 * fv_take_bits(&in, 4) * (version > 0);
    for (uint64_t count = fv_take_bits(&in, number_bits); count > 0 && fv_bytes_left(&in); count--) {
        const int kind = kinds[fv_take_bits(&in, number_bits) % ITEM_SLOTS];
        const bool is_inline = version > 0 && (fv_take_bits(&in, 16) & 15) == 1;
        fv_skip_bits(&in, 16);
        const uint64_t base = fv_take_bits(&in, base_bits), extents = fv_take_bits(&in, 16);
        fv_bits first = in;
        fv_skip_bits(&in, extents * (index_bits + offset_bits + length_bits));
        fv_skip_bits(&first, index_bits);
        const uint64_t offset = base + fv_take_bits(&first, offset_bits);
        if (extents)
            read_item(is_inline ? inline_data : file, offset, fv_take_bits(&first, length_bits), kind,
                      largest);
    }
}

fv_heif_size fv_heif_largest_size(const uint8_t *bytes, size_t size) {
    fv_heif_size largest = {0, 0};
    const fv_bits file = {bytes, size, 0};
    fv_bits meta = first_box(file, "meta");
    take_version(&meta);
    fv_bits properties = first_box(first_box(meta, "iprp"), "ipco");
    for (fv_bits configuration; (configuration = take_box(&properties, "hvcC")).size;)
        read_hevc_configuration(configuration, &largest);
    read_items(file, meta, &largest);
    return largest;
}
