"""Each format's own features and flaws, against pixels that the tests wrote themselves."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from support.picture_files import (
    HEIGHT,
    PALETTE,
    RLE4,
    RLE8,
    WIDTH,
    bmp,
    chunk,
    flattened,
    heif_grid,
    noise,
    noise_in_mode,
    orientation_tag,
    over_white,
    photo,
    pillow,
    png,
    saved,
    tiff,
    tiff_claiming,
    upright,
)
from support.picture_tool import ERROR_LIMIT, ERROR_PICTURE, assert_pixels

# ---- JPEG ----


def test_jpeg_ycck(decoder):
    data = bytearray(saved(noise_in_mode("CMYK", WIDTH, HEIGHT), "JPEG"))
    as_cmyk = pillow(data)
    data[data.index(b"Adobe") + 11] = 2
    assert not np.array_equal(pillow(data), as_cmyk)
    decoder.expect(data)


def test_jpeg_flaws_that_lose_no_pixel_are_accepted(decoder):
    data = saved(photo(), "JPEG")
    for flawed in (
        data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        data.replace(b"JFIF\0\1", b"JFIF\0\7"),
        data[:-2] + b"junk" + data[-2:],
        data + b"a video after the photo",
        data[:-2],
        data[:2] + b"\xff\xe1\0\x0cExif\0\0MM\0*" + data[2:],
    ):
        assert flawed != data
        decoder.expect(flawed, pillow(data))


def test_jpeg_with_a_hole_is_refused(decoder):
    data = saved(noise_in_mode("RGB", WIDTH, HEIGHT), "JPEG")
    decoder.refuse(data[:-500] + data[-2:], ERROR_PICTURE, "damaged")


def test_jpeg_scan_bomb_is_refused(decoder):
    data = saved(Image.new("L", (64, 64)), "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    decoder.expect(data[:-2] + last_scan * 20 + data[-2:], pillow(data))
    decoder.refuse(data[:-2] + last_scan * 5000 + data[-2:], ERROR_LIMIT, "scans")


# ---- PNG ----


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("interlaced", [False, True])
def test_png_depths_and_interlacing(decoder, channels, interlaced):
    for samples in (noise(HEIGHT, WIDTH, channels), noise(9, 3, channels, top=65536, dtype=np.uint16)):
        decoder.expect(png(samples, interlaced), flattened(samples))


def test_png_transparent_colour(decoder):
    samples = noise(HEIGHT, WIDTH, 3, top=2)
    expected = np.where((samples == (1, 0, 1)).all(axis=2, keepdims=True), 255, samples)
    decoder.expect(png(samples, before=chunk(b"tRNS", struct.pack(">3H", 1, 0, 1))), expected)


def test_png_exif_after_the_pixels(decoder):
    samples = noise(HEIGHT, WIDTH, 3)
    decoder.expect(png(samples, after=chunk(b"eXIf", orientation_tag(6)[6:])), upright(samples, 6))


def test_png_metadata_changes_no_pixel(decoder):
    samples = noise(HEIGHT, WIDTH, 3)
    chunks = (
        chunk(b"gAMA", struct.pack(">I", 100000)) + chunk(b"iCCP", b"bad\0\0bad") + chunk(b"zTXt", b"k\0\0?")
    )
    decoder.expect(png(samples, before=chunks), samples)


def test_png_with_a_changed_byte_is_refused(decoder):
    data = bytearray(png(noise(HEIGHT, WIDTH, 3)))
    data[len(data) // 2] ^= 1
    decoder.refuse(data, ERROR_PICTURE, "damaged")


# ---- BMP ----


def bmp_noise(bits):
    return noise(HEIGHT, (WIDTH * bits + 31) // 32 * 4).tobytes()


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 24, 32])
@pytest.mark.parametrize(
    ("header_size", "height"), [(12, HEIGHT), (40, HEIGHT), (40, -HEIGHT), (124, HEIGHT)]
)
def test_bmp_depths_and_headers(decoder, bits, header_size, height):
    decoder.expect(bmp(WIDTH, height, bits, bmp_noise(bits), header_size=header_size))


@pytest.mark.parametrize(
    ("bits", "header_size", "masks"),
    [
        (16, 40, (0xF800, 0x7E0, 0x1F)),
        (32, 40, (0xFF000000, 0xFF0000, 0xFF00)),
        (32, 108, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
        (32, 56, (0xFF, 0xFF00, 0xFF0000, 0xFF000000)),
    ],
)
def test_bmp_bitfields(decoder, bits, header_size, masks):
    decoder.expect(bmp(WIDTH, HEIGHT, bits, bmp_noise(bits), 3, header_size, masks))


def test_bmp_alpha_that_is_all_zero_is_opaque(decoder):
    data = bmp(1, 1, 32, b"\1\2\3\0", 3, 108, (0xFF0000, 0xFF00, 0xFF, 0xFF000000))
    decoder.expect(data, np.array([[[3, 2, 1]]]))


def test_bmp_runs(decoder):
    decoder.expect(RLE8, PALETTE[[[0, 0, 0, 0, 5, 0], [0, 0, 0, 0, 0, 0], [9, 9, 1, 2, 3, 7]]])
    decoder.expect(RLE4, PALETTE[[[3, 4, 5, 6, 7, 8], [1, 2, 1, 2, 1, 0]]])


def test_bmp_faults_are_named(decoder):
    decoder.refuse(bmp(1, 1, 24, bytes(4), 4), ERROR_PICTURE, "compression 4")
    decoder.refuse(bmp(1, 1, 7, bytes(4)), ERROR_PICTURE, "7 bits")
    decoder.refuse(bmp(1, 1, 16, bytes(4), 3, 40, (5, 2, 8)), ERROR_PICTURE, "mask")
    decoder.refuse(bmp(-1, 1, 24, bytes(4)), ERROR_PICTURE, "empty")


# ---- TIFF ----


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "blocks", [{"rowsperstrip": 5, "byteorder": ">"}, {"tile": (16, 32), "bigtiff": True}]
)
def test_tiff_samples(decoder, channels, dtype, blocks):
    decoder.need("TIFF")
    samples = noise(HEIGHT, WIDTH, channels, top=np.iinfo(dtype).max + 1, dtype=dtype)
    options = {"photometric": "rgb" if channels > 2 else "minisblack", "compression": "zlib", **blocks}
    if channels % 2 == 0:
        options["extrasamples"] = ["unassalpha"]
    decoder.expect(tiff(samples.squeeze(), **options), flattened(samples))
    if channels > 1:
        decoder.expect(
            tiff(samples.transpose(2, 0, 1), planarconfig="separate", **options), flattened(samples)
        )


def test_tiff_meanings_of_samples(decoder):
    decoder.need("TIFF")
    grey, rgba = noise(HEIGHT, WIDTH), noise(HEIGHT, WIDTH, 4)
    decoder.expect(tiff(grey, photometric="miniswhite"), over_white(255 - grey))
    decoder.expect(tiff(rgba, photometric="rgb", extrasamples=["unspecified"]), rgba[..., :3])
    premultiplied = np.asarray(Image.fromarray(rgba).convert("RGBa"))
    decoder.expect(tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]), over_white(rgba))
    decoder.refuse(tiff(grey.astype(np.float32)), ERROR_PICTURE, "unsupported")


@pytest.mark.parametrize("blocks", [{"rowsperstrip": 5}, {"tile": (16, 16)}])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_is_turned_once(decoder, blocks, orientation):
    decoder.need("TIFF")
    options = {"extratags": [(0x112, "H", 1, orientation)], **blocks}
    indexes = noise(HEIGHT, WIDTH)
    expected = upright(PALETTE[indexes], orientation)
    decoder.expect(tiff(PALETTE[indexes], photometric="rgb", **options), expected)
    decoder.expect(
        tiff(indexes, photometric="palette", colormap=PALETTE.T.astype(np.uint16) * 257, **options), expected
    )


@pytest.mark.parametrize(
    "options", [{}, {"photometric": "palette", "colormap": PALETTE.T.astype(np.uint16) * 257}]
)
def test_tiff_with_a_cut_tile_is_refused(decoder, options):
    decoder.need("TIFF")
    decoder.refuse(tiff(noise(32, 32), tile=(16, 16), **options)[:-1], ERROR_PICTURE, "TIFF")


def test_tiff_tile_bomb_is_refused(decoder):
    decoder.need("TIFF")
    decoder.refuse(
        tiff_claiming({"TileWidth": 32768, "TileLength": 32768}, tile=(16, 16)), ERROR_LIMIT, "tiles"
    )


# ---- HEIC and AVIF ----

# Lossy coding and each library version's colour conversion. A wrong turn is off by more than 200.
HEIF_TOLERANCE = 12


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_heif_is_turned_once(decoder, kind):
    decoder.need(kind)
    image = photo(96, 64)
    files = [saved(image, kind, quality=95, exif=orientation_tag(value)) for value in range(1, 9)]
    for value, answer in enumerate(decoder.run(files), 1):
        assert_pixels(answer, upright(np.asarray(image), value), HEIF_TOLERANCE, value)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_heif_alpha_grey_and_odd_sizes(decoder, kind):
    decoder.need(kind)
    clear = photo(96, 64)
    clear.putalpha(clear.getchannel("R"))
    for image in (clear, photo().convert("L"), photo(1, 1), photo(305, 30)):
        decoder.expect(saved(image, kind, quality=95), over_white(image), HEIF_TOLERANCE)


def test_heif_in_tiles(decoder):
    decoder.need("HEIF")
    decoder.expect(heif_grid(photo(200, 130), 64), np.asarray(photo(200, 130)), HEIF_TOLERANCE)


def test_heif_whose_item_numbers_lie_far_apart(decoder):
    """The last item, EXIF data, gets the number of the grid plus 4096. It must not be read as a grid."""
    decoder.need("HEIF")
    image = photo(128, 64)
    image.info["exif"] = orientation_tag(1)
    data = bytearray(heif_grid(image, 64))
    locations = data.index(b"iloc") - 4
    (size,), (count,) = (
        struct.unpack_from(">I", data, locations),
        struct.unpack_from(">H", data, locations + 14),
    )
    (grid,) = struct.unpack_from(">H", data, data.index(b"\0\0grid") - 2)
    for at in [data.index(b"\0\0Exif") - 2, data.index(b"cdsc") + 4, locations + size - (size - 16) // count]:
        assert struct.unpack_from(">H", data, at) == (count,)
        struct.pack_into(">H", data, at, grid + 4096)
    decoder.expect(bytes(data), np.asarray(image), HEIF_TOLERANCE)


def test_heif_of_ten_bits(decoder):
    decoder.need("HEIF")
    pixels, file = np.asarray(photo(96, 64)), io.BytesIO()
    pillow_heif.from_bytes("RGB;16", (96, 64), (pixels.astype(np.uint16) * 257).tobytes()).save(
        file, quality=95
    )
    decoder.expect(file.getvalue(), pixels, HEIF_TOLERANCE)
