"""Decoding, against Pillow and against pixels that the tests wrote themselves."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

ERROR_PICTURE, ERROR_LIMIT = 5, 6
WIDTH, HEIGHT = 71, 37


def noise(*shape, top=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, top, shape).astype(dtype)


def photo(width=WIDTH, height=HEIGHT):
    """Smooth, so that lossy formats keep it, and unlike any mirror image of itself."""
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(
        np.dstack([x * 255 // width, y * 255 // height, (x + y) % 512 // 2]).astype(np.uint8)
    )


def saved(image, kind, **options):
    file = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.register_heif_opener()
    image.save(file, kind, **options)
    return file.getvalue()


def over_white(image):
    rgba = (Image.fromarray(image) if isinstance(image, np.ndarray) else image).convert("RGBA")
    white = Image.new("RGB", rgba.size, "white")
    white.paste(rgba, mask=rgba)
    return np.asarray(white)


def pillow(data):
    return over_white(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def to_8_bits(samples):
    return np.rint(samples / 257).astype(np.uint8)


def orientation_tag(value):
    exif = Image.Exif()
    exif[0x112] = value
    return exif.tobytes()


def upright(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


class Tool:
    """Answers are pixels, or (status, message)."""

    def __init__(self, build, folder):
        self.program, self.folder = build / "tests" / "place_picture", folder
        self.formats = subprocess.check_output([self.program], text=True).split()

    def need(self, kind):
        if {"HEIF": "heic"}.get(kind, kind.lower()) not in self.formats:
            pytest.skip(f"this build has no {kind}")

    def run(self, files, suffixes=None, threads=1):
        lines = ""
        for index, data in enumerate(files):
            (self.folder / str(index)).write_bytes(data)
            lines += f"{index}{suffixes[index] if suffixes else ''}\n"
        done = subprocess.run(
            [self.program, str(threads)],
            input=lines.encode(),
            capture_output=True,
            cwd=self.folder,
            check=False,
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        output = io.BytesIO(done.stdout)
        return [self.read_answer(output) for _ in files]

    @staticmethod
    def read_answer(output):
        status, rest = output.readline().decode(errors="replace").rstrip("\n").split(" ", 1)
        if status != "0":
            return int(status), rest
        width, height = map(int, rest.split())
        return np.frombuffer(output.read(width * height * 3), np.uint8).reshape(height, width, 3)

    def expect(self, data, pixels=None, tolerance=0):
        assert_pixels(self.run([data])[0], pillow(data) if pixels is None else pixels, tolerance)

    def refuse(self, data, status, words):
        answer = self.run([data])[0]
        assert isinstance(answer, tuple), "the file was accepted"
        assert answer[0] == status, answer
        assert words in answer[1]


def assert_pixels(answer, expected, tolerance=0, note=None):
    assert isinstance(answer, np.ndarray), (answer, note)
    assert answer.shape == expected.shape, note
    assert np.abs(answer.astype(int) - expected).max() <= tolerance, note


@pytest.fixture
def tool(build, tmp_path):
    return Tool(build, tmp_path)


# ---- What Pillow can write ----

WRITTEN = [
    *[("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")],
    *[("JPEG", mode, {"progressive": True}) for mode in ("L", "RGB", "CMYK")],
    *[("JPEG", "RGB", options) for options in ({"subsampling": 0}, {"subsampling": 1}, {"keep_rgb": True})],
    ("JPEG", "RGB", {"restart_marker_blocks": 2}),
    *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
    ("PNG", "P", {"transparency": bytes(range(200))}),
    ("PNG", "P", {"bits": 2}),
    ("PNG", "L", {"transparency": 7}),
    *[("WEBP", mode, {"lossless": lossless}) for mode in ("RGB", "RGBA") for lossless in (False, True)],
    *[("GIF", mode, {"interlace": interlace}) for mode in ("L", "P") for interlace in (False, True)],
    ("GIF", "P", {"transparency": 3}),
    *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
    *[("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")],
    *[
        ("TIFF", "RGB", {"compression": name})
        for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    ],
    ("TIFF", "1", {"compression": "group4"}),
]


def noise_in_mode(mode, width, height):
    if mode in ("1", "P"):
        return Image.fromarray(noise(height, width, 3)).convert(mode)
    return Image.frombytes(mode, (width, height), noise(height, width, Image.getmodebands(mode)).tobytes())


@pytest.mark.parametrize(("kind", "mode", "options"), WRITTEN, ids=lambda value: str(value)[:40])
def test_pixels_equal_pillows(tool, kind, mode, options):
    tool.need(kind)
    files = [
        saved(noise_in_mode(mode, *size), kind, **options) for size in ((WIDTH, HEIGHT), (1, 1), (305, 30))
    ]
    for answer, data in zip(tool.run(files), files, strict=True):
        assert_pixels(answer, pillow(data))


@pytest.mark.parametrize("kind", ["WEBP", "GIF", "PNG", "TIFF"])
def test_first_frame_of_several(tool, kind):
    tool.need(kind)
    first = noise_in_mode("P", WIDTH, HEIGHT).convert("RGB")
    tool.expect(saved(first, kind, save_all=True, append_images=[photo()], lossless=True), np.asarray(first))


def test_webp_frame_smaller_than_its_canvas(tool):
    tool.need("WEBP")
    first = Image.new("RGBA", (WIDTH, HEIGHT))
    first.paste(photo(20, 10), (12, 8))
    tool.expect(
        saved(first, "WEBP", save_all=True, append_images=[photo()], lossless=True), over_white(first)
    )


@pytest.mark.parametrize("options", [{}, {"transparency": 3}])
@pytest.mark.parametrize("screen", [(90, 50), (10, 10)])
def test_gif_frame_away_from_the_corner(tool, options, screen):
    tool.need("GIF")
    data = saved(noise_in_mode("P", WIDTH, HEIGHT), "GIF", **options)
    data = data[:6] + struct.pack("<2H", *screen) + data[10:]
    frame = struct.pack("<c4H", b",", 0, 0, WIDTH, HEIGHT)
    assert frame in data
    tool.expect(data.replace(frame, struct.pack("<c4H", b",", 5, 3, WIDTH, HEIGHT)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientations(tool, kind):
    tool.need(kind)
    images = [noise_in_mode("RGB", *size) for size in ((131, 65), (1, 3))]
    files = [saved(image, kind, exif=orientation_tag(value)) for image in images for value in range(10)]
    for answer, data in zip(tool.run(files), files, strict=True):
        assert_pixels(answer, pillow(data))


# ---- JPEG ----


def test_jpeg_ycck(tool):
    data = bytearray(saved(noise_in_mode("CMYK", WIDTH, HEIGHT), "JPEG"))
    as_cmyk = pillow(data)
    data[data.index(b"Adobe") + 11] = 2
    assert not np.array_equal(pillow(data), as_cmyk)
    tool.expect(data)


def test_jpeg_flaws_that_lose_no_pixel_are_accepted(tool):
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
        tool.expect(flawed, pillow(data))


def test_jpeg_with_a_hole_is_refused(tool):
    data = saved(noise_in_mode("RGB", WIDTH, HEIGHT), "JPEG")
    tool.refuse(data[:-500] + data[-2:], ERROR_PICTURE, "damaged")


def test_jpeg_scan_bomb_is_refused(tool):
    data = saved(Image.new("L", (64, 64)), "JPEG", progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    tool.expect(data[:-2] + last_scan * 20 + data[-2:], pillow(data))
    tool.refuse(data[:-2] + last_scan * 5000 + data[-2:], ERROR_LIMIT, "scans")


# ---- PNG ----

ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(samples, interlaced=False, before=b"", after=b"", size=None):
    height, width, channels = samples.shape
    colour = [0, 4, 2, 6][channels - 1]
    header = struct.pack(">2I5B", *(size or (width, height)), samples.itemsize * 8, colour, 0, 0, interlaced)
    stored = samples.astype(samples.dtype.newbyteorder(">"))
    passes = [stored[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [stored]
    rows = b"".join(b"\0" + row.tobytes() for part in passes if part.size for row in part)
    pixels = chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND", b"")


def flattened(samples):
    samples = to_8_bits(samples) if samples.itemsize == 2 else samples
    return over_white(samples[..., 0] if samples.shape[2] == 1 else samples)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("interlaced", [False, True])
def test_png_depths_and_interlacing(tool, channels, interlaced):
    for samples in (noise(HEIGHT, WIDTH, channels), noise(9, 3, channels, top=65536, dtype=np.uint16)):
        tool.expect(png(samples, interlaced), flattened(samples))


def test_png_transparent_colour(tool):
    samples = noise(HEIGHT, WIDTH, 3, top=2)
    expected = np.where((samples == (1, 0, 1)).all(axis=2, keepdims=True), 255, samples)
    tool.expect(png(samples, before=chunk(b"tRNS", struct.pack(">3H", 1, 0, 1))), expected)


def test_png_exif_after_the_pixels(tool):
    samples = noise(HEIGHT, WIDTH, 3)
    tool.expect(png(samples, after=chunk(b"eXIf", orientation_tag(6)[6:])), upright(samples, 6))


def test_png_metadata_changes_no_pixel(tool):
    samples = noise(HEIGHT, WIDTH, 3)
    chunks = (
        chunk(b"gAMA", struct.pack(">I", 100000)) + chunk(b"iCCP", b"bad\0\0bad") + chunk(b"zTXt", b"k\0\0?")
    )
    tool.expect(png(samples, before=chunks), samples)


def test_png_with_a_changed_byte_is_refused(tool):
    data = bytearray(png(noise(HEIGHT, WIDTH, 3)))
    data[len(data) // 2] ^= 1
    tool.refuse(data, ERROR_PICTURE, "damaged")


# ---- BMP ----

PALETTE = noise(256, 3)


def bmp(width, height, bits, pixels, compression=0, header_size=40, masks=()):
    if header_size == 12:
        header = struct.pack("<I4H", 12, width, height, 1, bits)
    else:
        header = struct.pack("<I2i2HI20x", header_size, width, height, 1, bits, compression)
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(header_size, b"\0")
    if bits <= 8:
        header += b"".join(bytes(rgb[::-1]) + b"\0" * (header_size > 12) for rgb in PALETTE[: 1 << bits])
    start = 14 + len(header)
    return struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + header + pixels


def bmp_noise(bits):
    return noise(HEIGHT, (WIDTH * bits + 31) // 32 * 4).tobytes()


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 24, 32])
@pytest.mark.parametrize(
    ("header_size", "height"), [(12, HEIGHT), (40, HEIGHT), (40, -HEIGHT), (124, HEIGHT)]
)
def test_bmp_depths_and_headers(tool, bits, header_size, height):
    tool.expect(bmp(WIDTH, height, bits, bmp_noise(bits), header_size=header_size))


@pytest.mark.parametrize(
    ("bits", "header_size", "masks"),
    [
        (16, 40, (0xF800, 0x7E0, 0x1F)),
        (32, 40, (0xFF000000, 0xFF0000, 0xFF00)),
        (32, 108, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
        (32, 56, (0xFF, 0xFF00, 0xFF0000, 0xFF000000)),
    ],
)
def test_bmp_bitfields(tool, bits, header_size, masks):
    tool.expect(bmp(WIDTH, HEIGHT, bits, bmp_noise(bits), 3, header_size, masks))


def test_bmp_alpha_that_is_all_zero_is_opaque(tool):
    data = bmp(1, 1, 32, b"\1\2\3\0", 3, 108, (0xFF0000, 0xFF00, 0xFF, 0xFF000000))
    tool.expect(data, np.array([[[3, 2, 1]]]))


RLE8 = bmp(6, 3, 8, bytes([2, 9, 0, 3, 1, 2, 3, 0, 200, 7, 0, 0, 0, 2, 4, 1, 1, 5, 0, 1]), 1)
RLE4 = bmp(6, 2, 4, bytes([5, 0x12, 0, 0, 0, 5, 0x34, 0x56, 0x70, 0, 1, 0x80, 0, 1]), 2)


def test_bmp_runs(tool):
    tool.expect(RLE8, PALETTE[[[0, 0, 0, 0, 5, 0], [0, 0, 0, 0, 0, 0], [9, 9, 1, 2, 3, 7]]])
    tool.expect(RLE4, PALETTE[[[3, 4, 5, 6, 7, 8], [1, 2, 1, 2, 1, 0]]])


def test_bmp_faults_are_named(tool):
    tool.refuse(bmp(1, 1, 24, bytes(4), 4), ERROR_PICTURE, "compression 4")
    tool.refuse(bmp(1, 1, 7, bytes(4)), ERROR_PICTURE, "7 bits")
    tool.refuse(bmp(1, 1, 16, bytes(4), 3, 40, (5, 2, 8)), ERROR_PICTURE, "mask")
    tool.refuse(bmp(-1, 1, 24, bytes(4)), ERROR_PICTURE, "empty")


# ---- TIFF ----


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "blocks", [{"rowsperstrip": 5, "byteorder": ">"}, {"tile": (16, 32), "bigtiff": True}]
)
def test_tiff_samples(tool, channels, dtype, blocks):
    tool.need("TIFF")
    samples = noise(HEIGHT, WIDTH, channels, top=np.iinfo(dtype).max + 1, dtype=dtype)
    options = {"photometric": "rgb" if channels > 2 else "minisblack", "compression": "zlib", **blocks}
    if channels % 2 == 0:
        options["extrasamples"] = ["unassalpha"]
    tool.expect(tiff(samples.squeeze(), **options), flattened(samples))
    if channels > 1:
        tool.expect(tiff(samples.transpose(2, 0, 1), planarconfig="separate", **options), flattened(samples))


def test_tiff_meanings_of_samples(tool):
    tool.need("TIFF")
    grey, rgba = noise(HEIGHT, WIDTH), noise(HEIGHT, WIDTH, 4)
    tool.expect(tiff(grey, photometric="miniswhite"), over_white(255 - grey))
    tool.expect(tiff(rgba, photometric="rgb", extrasamples=["unspecified"]), rgba[..., :3])
    premultiplied = np.asarray(Image.fromarray(rgba).convert("RGBa"))
    tool.expect(tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]), over_white(rgba))
    tool.refuse(tiff(grey.astype(np.float32)), ERROR_PICTURE, "unsupported")


@pytest.mark.parametrize("blocks", [{"rowsperstrip": 5}, {"tile": (16, 16)}])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_is_turned_once(tool, blocks, orientation):
    tool.need("TIFF")
    options = {"extratags": [(0x112, "H", 1, orientation)], **blocks}
    indexes = noise(HEIGHT, WIDTH)
    expected = upright(PALETTE[indexes], orientation)
    tool.expect(tiff(PALETTE[indexes], photometric="rgb", **options), expected)
    tool.expect(
        tiff(indexes, photometric="palette", colormap=PALETTE.T.astype(np.uint16) * 257, **options), expected
    )


def tiff_claiming(values, **options):
    file = io.BytesIO(tiff(noise(16, 16), **options))
    with tifffile.TiffFile(file) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


@pytest.mark.parametrize(
    "options", [{}, {"photometric": "palette", "colormap": PALETTE.T.astype(np.uint16) * 257}]
)
def test_tiff_with_a_cut_tile_is_refused(tool, options):
    tool.need("TIFF")
    tool.refuse(tiff(noise(32, 32), tile=(16, 16), **options)[:-1], ERROR_PICTURE, "TIFF")


def test_tiff_tile_bomb_is_refused(tool):
    tool.need("TIFF")
    tool.refuse(tiff_claiming({"TileWidth": 32768, "TileLength": 32768}, tile=(16, 16)), ERROR_LIMIT, "tiles")


# ---- HEIC and AVIF ----

# Lossy coding and each library version's colour conversion. A wrong turn is off by more than 200.
HEIF_TOLERANCE = 12


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_heif_is_turned_once(tool, kind):
    tool.need(kind)
    image = photo(96, 64)
    files = [saved(image, kind, quality=95, exif=orientation_tag(value)) for value in range(1, 9)]
    for value, answer in enumerate(tool.run(files), 1):
        assert_pixels(answer, upright(np.asarray(image), value), HEIF_TOLERANCE, value)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_heif_alpha_grey_and_odd_sizes(tool, kind):
    tool.need(kind)
    clear = photo(96, 64)
    clear.putalpha(clear.getchannel("R"))
    for image in (clear, photo().convert("L"), photo(1, 1), photo(305, 30)):
        tool.expect(saved(image, kind, quality=95), over_white(image), HEIF_TOLERANCE)


def test_heif_of_ten_bits(tool):
    tool.need("HEIF")
    pixels, file = np.asarray(photo(96, 64)), io.BytesIO()
    pillow_heif.from_bytes("RGB;16", (96, 64), (pixels.astype(np.uint16) * 257).tobytes()).save(
        file, quality=95
    )
    tool.expect(file.getvalue(), pixels, HEIF_TOLERANCE)


# ---- Bad input in every format ----

SAMPLES = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "CMYK", {"restart_marker_blocks": 1}),
    ("PNG", "RGBA", {}),
    ("WEBP", "RGBA", {}),
    ("GIF", "P", {}),
    ("BMP", "P", {}),
    ("TIFF", "RGB", {}),
    ("TIFF", "P", {"compression": "tiff_lzw"}),
    ("HEIF", "RGB", {}),
    ("AVIF", "RGB", {}),
]


@pytest.mark.parametrize(("kind", "mode", "options"), SAMPLES, ids=str)
def test_a_cut_file_never_gives_wrong_pixels(tool, kind, mode, options):
    tool.need(kind)
    data = saved(noise_in_mode(mode, 24, 16), kind, **options)
    lengths = sorted({*range(40), *range(40, len(data), len(data) // 100), *range(len(data) - 12, len(data))})
    whole, *answers = tool.run([data] + [data[:length] for length in lengths])
    for length, answer in zip(lengths, answers, strict=True):
        if isinstance(answer, tuple):
            assert answer[0] == ERROR_PICTURE, (length, answer)
            assert length < 18 or kind in ("HEIF", "AVIF") or "cut short" in answer[1], (length, answer)
        else:
            assert length >= len(data) - 2, "only an end marker may be missing"
            assert_pixels(answer, whole)


def test_cut_bmp_runs_are_refused(tool):
    answers = tool.run([data[:-missing] for data in (RLE8, RLE4) for missing in range(1, 15)])
    assert set(answers) == {(ERROR_PICTURE, "the BMP file is cut short")}


@pytest.mark.parametrize(("kind", "mode", "options"), SAMPLES[:-2], ids=str)
def test_changed_bytes_give_pixels_or_an_error(tool, kind, mode, options):
    tool.need(kind)
    data = saved(noise_in_mode(mode, 24, 16), kind, **options)
    random, files = np.random.default_rng(1), []
    for _ in range(100):
        changed = bytearray(data)
        for at in (random.integers(-100, 100), random.integers(len(data))):
            changed[at] = random.integers(256)
        files.append(changed)
    statuses = {answer[0] for answer in tool.run(files) if isinstance(answer, tuple)}
    assert statuses - {ERROR_LIMIT} == {ERROR_PICTURE}


def claiming_size(kind, width, height):
    """A small file whose header states another size."""
    if kind == "PNG":
        return png(noise(1, 1, 3), size=(width, height))
    if kind == "BMP":
        return bmp(width, height, 8, b"\0\1", 1)
    if kind == "TIFF":
        return tiff_claiming(
            {"ImageWidth": width, "ImageLength": height, "RowsPerStrip": height}, compression="zlib"
        )
    data = bytearray(saved(photo(64, 64), kind))
    marker, offset, size = {
        "JPEG": (b"\xff\xc0", 5, struct.pack(">2H", height, width)),
        "GIF": (b"GIF", 6, struct.pack("<2H", width, height)),
        "WEBP": (b"\x9d\x01\x2a", 3, struct.pack("<2H", width, height)),
        "HEIF": (b"ispe", 8, struct.pack(">2I", width, height)),
    }[kind]
    at = data.index(marker) + offset
    data[at : at + len(size)] = size
    return data


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"])
def test_limits_are_checked_from_the_header(tool, kind):
    tool.need(kind)
    tool.refuse(claiming_size(kind, 16000, 16000), ERROR_LIMIT, "250 megapixels")
    tool.refuse(claiming_size(kind, 16000, 64), ERROR_LIMIT, "aspect ratio")


def test_the_largest_sizes_do_not_overflow(tool):
    tool.refuse(claiming_size("PNG", 2**31 - 1, 2**31 - 1), ERROR_LIMIT, "megapixels")
    tool.refuse(claiming_size("BMP", 2**31 - 1, -(2**31)), ERROR_LIMIT, "megapixels")
    tool.refuse(claiming_size("BMP", 0, 1), ERROR_PICTURE, "empty")


def test_other_files_are_not_pictures(tool):
    tool.refuse(b"", ERROR_PICTURE, "empty")
    for data in (
        b"BMW makes cars and motorcycles",
        b"RIFF\0\0\0\0WAVEfmt ",
        b"\0\0\0\x14ftypisom\0\0\0\0mp41",
    ):
        tool.refuse(data, ERROR_PICTURE, "known format (jpeg png")


@pytest.mark.parametrize(
    ("kind", "name"), [("WEBP", "WebP"), ("GIF", "GIF"), ("TIFF", "TIFF"), ("AVIF", "AVIF")]
)
def test_a_format_is_read_or_named_as_left_out(tool, kind, name):
    data = saved(photo(), kind)
    if kind.lower() in tool.formats:
        assert tool.run([data])[0].shape == (HEIGHT, WIDTH, 3)
    else:
        tool.refuse(data, ERROR_PICTURE, f"{name}, and fovea was built without")


# ---- Resizing ----

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]


def placements():
    """(size, canvas, scaled size, corner)"""
    stretches = [
        ((1008, 756), (296, 220)),
        ((305, 30), (320, 32)),
        ((30, 305), (32, 288)),
        ((1, 1), (64, 64)),
        ((64, 64), (1, 1)),
        ((2000, 10), (3, 40)),
        ((10, 2000), (300, 3)),
        ((97, 61), (97, 61)),
        ((97, 61), (97, 40)),
        ((97, 61), (130, 61)),
        ((100, 100), (90, 80)),  # the two sides of the rule that orders the passes
        ((100, 100), (90, 79)),
    ]
    for size, scaled in stretches:
        yield size, scaled, scaled, (0, 0)
    for scaled in ((97, 61), (97, 30), (50, 61), (200, 150), (90, 20)):
        for corner in ((0, 9), (13, 0), (-11, -7), (-20, 30), (64, 0), (0, -150)):
            yield (97, 61), (64, 64), scaled, corner
    random = np.random.default_rng(2)
    for top in [12] * 30 + [200] * 30:
        size, canvas, scaled = random.integers(1, top, (3, 2)).tolist()
        yield size, canvas, scaled, random.integers(-top // 4, top // 4, 2).tolist()


@pytest.fixture(scope="module")
def resizes():
    cases = []
    for size, canvas, scaled, corner in placements():
        # Black and white alone make the filters overshoot; other values show the rounding.
        pixels = noise(size[1], size[0], 3)
        pixels[..., 1] = pixels[..., 1] // 128 * 255
        image = Image.fromarray(pixels)
        for number, resample in enumerate(FILTERS):
            expected = Image.new("RGB", tuple(canvas))
            expected.paste(image.resize(scaled, resample), tuple(corner))
            suffix = "".join(f" {value}" for value in (*canvas, *scaled, *corner, number))
            cases.append((saved(image, "BMP"), suffix, np.asarray(expected)))
    return cases


@pytest.mark.parametrize(("cpu", "threads"), [("scalar", 1), ("scalar", 3), (None, 1), (None, 2), (None, 7)])
def test_resizing_gives_pillows_pixels(tool, resizes, monkeypatch, cpu, threads):
    monkeypatch.delenv("FOVEA_CPU", raising=False)
    if cpu:
        monkeypatch.setenv("FOVEA_CPU", cpu)
    files, suffixes, expected = zip(*resizes, strict=True)
    for answer, pixels, suffix in zip(tool.run(files, suffixes, threads), expected, suffixes, strict=True):
        assert_pixels(answer, pixels, note=suffix)
