/* Tells a file's format from its first bytes and hands it to that decoder. */
#include "base/arith.h"
#include "image/bytes.h"
#include "image/decoder.h"
#include "image/exif.h"
#include "image/orient.h"

#ifdef FV_HAVE_WEBP
#define IF_WEBP(present, absent) present
#else
#define IF_WEBP(present, absent) absent
#endif
#ifdef FV_HAVE_GIF
#define IF_GIF(present, absent) present
#else
#define IF_GIF(present, absent) absent
#endif
#ifdef FV_HAVE_TIFF
#define IF_TIFF(present, absent) present
#else
#define IF_TIFF(present, absent) absent
#endif
#ifdef FV_HAVE_HEIF
#define IF_HEIF(present, absent) present
#else
#define IF_HEIF(present, absent) absent
#endif

#define HAS(offset, text) has_bytes(bytes, size, offset, text, sizeof(text) - 1)

static bool has_bytes(const uint8_t *bytes, size_t size, size_t offset, const char *text, size_t length) {
    return size >= offset + length && memcmp(bytes + offset, text, length) == 0;
}

static bool is_jpeg(const uint8_t *bytes, size_t size) {
    return HAS(0, "\xff\xd8\xff");
}

static bool is_png(const uint8_t *bytes, size_t size) {
    return HAS(0, "\x89PNG\r\n\x1a\n");
}

static bool is_webp(const uint8_t *bytes, size_t size) {
    return HAS(0, "RIFF") && HAS(8, "WEBP");
}

static bool is_gif(const uint8_t *bytes, size_t size) {
    return HAS(0, "GIF87a") || HAS(0, "GIF89a");
}

/* Two letters say little, so the high bytes of the header's size count too. */
static bool is_bmp(const uint8_t *bytes, size_t size) {
    return HAS(0, "BM") && HAS(15, "\0\0\0");
}

static bool is_tiff(const uint8_t *bytes, size_t size) {
    return HAS(0, "II*\0") || HAS(0, "MM\0*") || HAS(0, "II+\0") || HAS(0, "MM\0+");
}

/* Videos open with the same box; its list of brands tells them apart. */
static bool is_heif(const uint8_t *bytes, size_t size) {
    if (!HAS(4, "ftyp"))
        return false;
    const size_t end = FV_MIN(size, fv_read_uint(bytes, 4, true));
    for (size_t at = 8; at < end; at += 4)
        if (HAS(at, "heic") || HAS(at, "heix") || HAS(at, "mif1") || HAS(at, "avif") || HAS(at, "avis"))
            return true;
    return false;
}

static const struct format {
    const char *name;
    bool (*matches)(const uint8_t *bytes, size_t size);
    fv_decoder *decode;
    const char *library; /* of a format that may be left out */
} formats[] = {
    {"JPEG", is_jpeg, fv_decode_jpeg, NULL},
    {"PNG", is_png, fv_decode_png, NULL},
    {"WebP", is_webp, IF_WEBP(fv_decode_webp, NULL), "libwebp"},
    {"GIF", is_gif, IF_GIF(fv_decode_gif, NULL), "giflib"},
    {"BMP", is_bmp, fv_decode_bmp, NULL},
    {"TIFF", is_tiff, IF_TIFF(fv_decode_tiff, NULL), "libtiff"},
    {"HEIC or AVIF", is_heif, IF_HEIF(fv_decode_heif, NULL), "libheif"},
};

const char *fv_image_formats(void) {
    return "jpeg png" IF_WEBP(" webp", "") IF_GIF(" gif", "") " bmp" IF_TIFF(" tiff", "")
        IF_HEIF(" heic avif", "");
}

static fovea_status decode_upright(const struct format *format, const uint8_t *bytes, size_t size,
                                   fv_image *image, fovea_error *error) {
    if (!format->decode)
        return FV_FAIL(error, FOVEA_ERROR_PICTURE, "the picture is %s, and fovea was built without %s",
                       format->name, format->library);
    int orientation = FV_UPRIGHT;
    errno = 0;
    fovea_status status = format->decode(bytes, size, image, &orientation, error);
    if (status == FOVEA_ERROR_PICTURE && fv_memory_ran_out())
        status = FV_FAIL(error, FOVEA_ERROR_MEMORY, "out of memory for the %s decoder", format->name);
    if (status == FOVEA_OK)
        status = fv_image_orient(image, orientation, error);
    if (status != FOVEA_OK)
        fv_image_free(image);
    return status;
}

fovea_status fv_image_decode(const uint8_t *bytes, size_t size, fv_image *image, fovea_error *error) {
    *image = (fv_image){0};
    if (size == 0)
        return FV_FAIL(error, FOVEA_ERROR_PICTURE, "the picture file is empty");
    for (size_t i = 0; i < FV_COUNT(formats); i++)
        if (formats[i].matches(bytes, size))
            return decode_upright(&formats[i], bytes, size, image, error);
    return FV_FAIL(error, FOVEA_ERROR_PICTURE, "not a picture in a known format (%s)", fv_image_formats());
}
