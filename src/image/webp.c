/* WebP through libwebp. A still picture is read as an animation of one frame. */
#include <stdlib.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "image/bytes.h"
#include "image/decoder.h"
#include "image/exif.h"
#include "image/rows.h"

static fovea_status decode_frame(const WebPIterator *frame, WEBP_CSP_MODE mode, uint8_t *target, int stride,
                                 fovea_error *error) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return FV_FAIL(error, FOVEA_ERROR_PICTURE, "libwebp is not the version that fovea was built with");
    const size_t row_size = (size_t)frame->width * (mode == MODE_RGBA ? 4 : 3);
    config.output.colorspace = mode;
    config.output.is_external_memory = 1;
    config.output.u.RGBA.rgba = target;
    config.output.u.RGBA.stride = stride;
    config.output.u.RGBA.size = (size_t)stride * (frame->height - 1) + row_size;
    switch (WebPDecode(frame->fragment.bytes, frame->fragment.size, &config)) {
    case VP8_STATUS_OK: return FOVEA_OK;
    case VP8_STATUS_OUT_OF_MEMORY: return FV_NO_MEMORY(error, "the WebP decoder");
    default: return FV_DAMAGED(error, "WebP", "its pixels cannot be decoded");
    }
}

/* The demuxer has checked that the frame lies on the canvas. */
static fovea_status draw_frame(const WebPIterator *frame, fv_image *image, fovea_error *error) {
    if (frame->width != image->width || frame->height != image->height)
        fv_image_fill(image, (const uint8_t[]){255, 255, 255});
    if (!frame->has_alpha)
        return decode_frame(frame, MODE_RGB, fv_image_at(image, frame->x_offset, frame->y_offset),
                            image->width * 3, error);
    const size_t stride = (size_t)frame->width * 4;
    uint8_t *rgba = fv_alloc_aligned(stride * frame->height);
    if (!rgba)
        return FV_NO_MEMORY(error, "the WebP decoder");
    const fovea_status status = decode_frame(frame, MODE_RGBA, rgba, (int)stride, error);
    for (int y = 0; status == FOVEA_OK && y < frame->height; y++)
        fv_row_over_white(rgba + y * stride, 4, false, frame->width,
                          fv_image_at(image, frame->x_offset, frame->y_offset + y));
    free(rgba);
    return status;
}

static int find_orientation(const WebPDemuxer *file) {
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(file, "EXIF", 1, &exif))
        return FV_UPRIGHT;
    const int orientation = fv_exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    return orientation;
}

static fovea_status read_first_frame(const WebPDemuxer *file, size_t size, fv_image *image,
                                     fovea_error *error) {
    FV_TRY(fv_image_alloc_claimed(WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                                  WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), size, image, error));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(file, 1, &frame))
        return FV_DAMAGED(error, "WebP", "it holds no frame");
    const fovea_status status = draw_frame(&frame, image, error);
    WebPDemuxReleaseIterator(&frame);
    return status;
}

fovea_status fv_decode_webp(const uint8_t *bytes, size_t size, fv_image *image, int *orientation,
                            fovea_error *error) {
    if (fv_read_uint(bytes + 4, 4, false) > size - 8)
        return FV_CUT_SHORT(error, "WebP");
    WebPDemuxer *file = WebPDemux(&(WebPData){bytes, size});
    if (!file)
        return FV_DAMAGED(error, "WebP", "its chunks cannot be read");
    *orientation = find_orientation(file);
    const fovea_status status = read_first_frame(file, size, image, error);
    WebPDemuxDelete(file);
    return status;
}
