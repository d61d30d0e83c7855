/* The first frame of a GIF, through giflib. Later frames are not read. */
#include <gif_lib.h>
#include <stdlib.h>

#include "base/arith.h"
#include "image/bytes.h"
#include "image/decoder.h"
#include "image/exif.h"

typedef struct reader {
    GifFileType *gif;
    fv_stream stream;
    int transparent_index;
    uint8_t palette[256][3];
    fovea_error *error;
} reader;

static int on_read(GifFileType *gif, GifByteType *target, int count) {
    return (int)fv_stream_read(gif->UserData, target, count);
}

static fovea_status failure(const reader *self, int code) {
    if (self->stream.cut)
        return FV_CUT_SHORT(self->error, "GIF");
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return FV_NO_MEMORY(self->error, "the GIF decoder");
    const char *cause = GifErrorString(code);
    return FV_DAMAGED(self->error, "GIF", cause ? cause : "it cannot be decoded");
}

static fovea_status checked(const reader *self, int result) {
    return result == GIF_OK ? FOVEA_OK : failure(self, self->gif->Error);
}

static fovea_status read_extension(reader *self) {
    int code = 0;
    GifByteType *block = NULL; /* a length, then that many bytes */
    FV_TRY(checked(self, DGifGetExtension(self->gif, &code, &block)));
    GraphicsControlBlock control;
    if (code == GRAPHICS_EXT_FUNC_CODE && block &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        self->transparent_index = control.TransparentColor;
    while (block)
        FV_TRY(checked(self, DGifGetExtensionNext(self->gif, &block)));
    return FOVEA_OK;
}

static fovea_status find_first_frame(reader *self) {
    for (;;) {
        GifRecordType type = UNDEFINED_RECORD_TYPE;
        FV_TRY(checked(self, DGifGetRecordType(self->gif, &type)));
        if (type == IMAGE_DESC_RECORD_TYPE)
            return checked(self, DGifGetImageDesc(self->gif));
        if (type != EXTENSION_RECORD_TYPE)
            return FV_DAMAGED(self->error, "GIF", "it holds no frame");
        FV_TRY(read_extension(self));
    }
}

/* Without a colour map the indexes are greys; past the end of one they are black. */
static void fill_palette(reader *self) {
    const ColorMapObject *map = self->gif->Image.ColorMap ? self->gif->Image.ColorMap : self->gif->SColorMap;
    for (int i = 0; i < 256; i++) {
        if (i == self->transparent_index)
            memset(self->palette[i], 255, 3);
        else if (map && i < map->ColorCount)
            memcpy(self->palette[i], &map->Colors[i], 3);
        else
            memset(self->palette[i], map ? 0 : i, 3);
    }
}

static fovea_status read_rows(reader *self, int first, int step, GifPixelType *indexes, fv_image *image) {
    const GifImageDesc *frame = &self->gif->Image;
    for (int y = first; y < frame->Height; y += step) {
        FV_TRY(checked(self, DGifGetLine(self->gif, indexes, frame->Width)));
        uint8_t *rgb = fv_image_at(image, frame->Left, frame->Top + y);
        for (int x = 0; x < frame->Width; x++)
            memcpy(rgb + x * 3, self->palette[indexes[x]], 3);
    }
    return FOVEA_OK;
}

static fovea_status read_frame(reader *self, GifPixelType *indexes, fv_image *image) {
    if (!self->gif->Image.Interlace)
        return read_rows(self, 0, 1, indexes, image);
    FV_TRY(read_rows(self, 0, 8, indexes, image));
    for (int step = 8; step > 1; step /= 2)
        FV_TRY(read_rows(self, step / 2, step, indexes, image));
    return FOVEA_OK;
}

static fovea_status read_picture(reader *self, fv_image *image) {
    FV_TRY(find_first_frame(self));
    const GifImageDesc *frame = &self->gif->Image;
    if (frame->Width <= 0 || frame->Height <= 0)
        return FV_DAMAGED(self->error, "GIF", "its first frame is empty");
    /* As in Pillow, the screen grows to hold the frame, and what the frame leaves bare is index 0 or clear.
     */
    FV_TRY(fv_image_alloc_claimed(FV_MAX(self->gif->SWidth, frame->Left + frame->Width),
                                  FV_MAX(self->gif->SHeight, frame->Top + frame->Height), self->stream.size,
                                  image, self->error));
    fill_palette(self);
    if (frame->Width != image->width || frame->Height != image->height)
        fv_image_fill(image, self->palette[FV_MAX(self->transparent_index, 0)]);
    GifPixelType *indexes = calloc(frame->Width, 1);
    if (!indexes)
        return FV_NO_MEMORY(self->error, "the GIF decoder");
    const fovea_status status = read_frame(self, indexes, image);
    free(indexes);
    return status;
}

fovea_status fv_decode_gif(const uint8_t *bytes, size_t size, fv_image *image, int *orientation,
                           fovea_error *error) {
    *orientation = FV_UPRIGHT;
    reader self = {
        .stream = {.bytes = bytes, .size = size}, .transparent_index = NO_TRANSPARENT_COLOR, .error = error};
    int code = 0;
    self.gif = DGifOpen(&self.stream, on_read, &code);
    if (!self.gif)
        return failure(&self, code);
    const fovea_status status = read_picture(&self, image);
    DGifCloseFile(self.gif, &code);
    return status;
}
