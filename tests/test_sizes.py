"""Memory at ten times the usual size, and files that ask for more than they hold."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support import jobs
from support.commands import SANITIZED
from support.faults import rerunning
from support.picture_files import (
    KINDS,
    chunk,
    claiming_size,
    heif_grid,
    noise,
    orientation_tag,
    photo,
    saved,
    tiff_claiming,
)
from support.picture_tool import ERROR_LIMIT
from support.targets import LARGE

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would be measured")

MIB = 2**20


def read(folder, data):
    (folder / "picture").write_bytes(data)
    with rerunning(folder, folder / "picture", program="tests/read_picture") as job:
        return job.run()


def assert_linear(peaks, most_bytes_each, unit):
    """The second step may be no steeper than the first, within what huge pages round."""
    (small, low), (middle, mid), (large, high) = peaks.items()
    first, second = (mid - low) / (middle - small), (high - mid) / (large - middle)
    print(f"{unit}: MiB {peaks}; {second * MIB:.1f} bytes each")
    assert high <= mid + 1.25 * first * (large - middle) + 16
    assert 0 < second * MIB <= most_bytes_each


# ---- Growth ----


@pytest.mark.parametrize("precision", ["auto", "f32", "int8"] if LARGE else ["auto"])
def test_memory_grows_linearly_with_tokens(tmp_path, tiny_gguf, precision):
    """The scores of one head alone would take 64 MiB at 1,024 tokens, and 6,400 MiB at 10,240."""
    peaks = {}
    for rows in (8, 40, 80) if LARGE else (2, 8, 16):
        tokens = 128 * rows
        photo(128 * 8, rows * 8).save(tmp_path / "a.bmp")
        words = [*jobs.CPU, "--precision", precision, "--min-tokens", tokens, "--max-tokens", tokens]
        with rerunning(tmp_path, "encode", "-m", tiny_gguf, tmp_path / "a.bmp", "-o", "a.npy", *words) as job:
            peaks[tokens] = job.run().peak_mib()
            assert np.load(job.folder / "a.npy").shape == (tokens, 96)
    assert_linear(peaks, 20_000, "tokens")


# Name: format, options, and the most bytes that a pixel may take.
PHOTOS = {
    "JPEG": ("JPEG", {}, 3.5),
    "turned JPEG": ("JPEG", {"exif": orientation_tag(6)}, 6.5),
    "progressive JPEG": ("JPEG", {"progressive": True}, 6.5),
    "PNG": ("PNG", {"compress_level": 1}, 4.5),
    "WebP": ("WEBP", {"method": 0}, 3.5),
    "TIFF": ("TIFF", {}, 9.5),
}


@pytest.mark.parametrize("name", PHOTOS if LARGE else ["JPEG"])
def test_memory_grows_linearly_with_pixels(tmp_path, tiny_gguf, decoder, name):
    kind, options, most_bytes = PHOTOS[name]
    decoder.need(kind)
    peaks = {}
    for width, height in [(4000, 3000), (9000, 6000), (12000, 10000)]:
        size = (width, height) if LARGE else (width // 2, height // 2)
        (tmp_path / "photo").write_bytes(saved(photo(400, 300).resize(size, Image.NEAREST), kind, **options))
        words = [*jobs.CPU, "--max-tokens", 1024 if LARGE else 64]
        with rerunning(tmp_path, "encode", "-m", tiny_gguf, tmp_path / "photo", "-o", "a.npy", *words) as job:
            outcome = job.run()
        assert outcome.status == 0, outcome
        peaks[size[0] * size[1]] = outcome.peak_mib()
    assert_linear(peaks, most_bytes, f"{name}, pixels")


# ---- Bombs ----


def assert_refused_at_once(folder, kind, bomb):
    """Even memory that is never touched counts."""
    usual, outcome = read(folder, saved(photo(64, 64), kind)), read(folder, bomb)
    assert (usual.status, outcome.status) == (0, 1), outcome
    assert "limit" in outcome.stderr
    assert outcome.peak_mib("VmPeak") < usual.peak_mib("VmPeak") + 8
    assert outcome.peak_mib() < usual.peak_mib() + 8
    return outcome.stderr


@pytest.mark.parametrize("side", [16000, 15800, 13420], ids=["over", "just-under", "least"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_small_file_that_claims_a_large_size(tmp_path, decoder, kind, side):
    decoder.need(kind)
    assert_refused_at_once(tmp_path, kind, claiming_size(kind, side, side))


def blank_png(side):
    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0))
    rows = zlib.compress(bytes((1 + side // 8) * side))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def blank_webp(side):
    """Lossless, with five codes of one symbol each, so that a pixel takes no bits."""
    bits = (side - 1) | (side - 1) << 14 | 0x11111 << 35
    body = b"\x2f" + bits.to_bytes(9, "little")
    return b"RIFF" + struct.pack("<I", 12 + len(body)) + b"WEBPVP8L" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize(("kind", "blank"), [("PNG", blank_png), ("WEBP", blank_webp)])
def test_a_valid_file_that_unpacks_to_hundreds_of_megabytes(tmp_path, decoder, kind, blank):
    decoder.need(kind)
    assert read(tmp_path, blank(64)).stdout.startswith("64x64 ")
    assert_refused_at_once(tmp_path, kind, blank(15800 // 8 * 8))


def test_a_blank_scan_of_a_large_page_is_no_bomb(tmp_path):
    page = blank_png(7200)
    assert 4096 * len(page) < 7200**2
    assert read(tmp_path, page).stdout.startswith("7200x7200 ")


def test_tiff_tiles_of_many_deep_samples(tmp_path, decoder):
    decoder.need("TIFF")
    options = {"tile": (16, 16), "photometric": "minisblack", "planarconfig": "contig", "compression": "zlib"}
    bomb = tiff_claiming(
        {"TileWidth": 4096, "TileLength": 4096}, noise(16, 16, 8, dtype=np.uint16), **options
    )
    assert_refused_at_once(tmp_path, "TIFF", bomb)


def test_a_heif_grid_larger_than_declared(tmp_path, decoder):
    decoder.need("HEIF")
    data, grid = heif_grid(photo(128, 128), 64), struct.Struct(">4B2H")
    bomb = data.replace(grid.pack(0, 0, 1, 1, 128, 128), grid.pack(0, 0, 1, 1, 15800, 15000))
    assert "15800x15000" in assert_refused_at_once(tmp_path, "HEIF", bomb)


def with_bits(data, start, old, new):
    """The first bits `old` after byte `start` become `new`, which overwrite what follows them."""
    bits = "".join(f"{byte:08b}" for byte in data[start : start + 32])
    at = bits.index(old)
    changed = (bits[:at] + new + bits[at + len(new) :])[: len(bits)]
    return data[:start] + int(changed, 2).to_bytes(32) + data[start + 32 :]


def test_an_hevc_stream_larger_than_declared(tmp_path, decoder):
    def golomb(*values):
        return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)

    decoder.need("HEIF")
    data = saved(photo(64, 64), "HEIF")
    bomb = with_bits(data, data.index(b"\x42\x01", data.index(b"hvcC")), golomb(64, 64), golomb(15800, 15000))
    assert "15800x15000" in assert_refused_at_once(tmp_path, "HEIF", bomb)


@pytest.mark.parametrize("frames", [1, 2], ids=["still", "sequence"])
def test_an_av1_stream_larger_than_declared(tmp_path, decoder, frames):
    def size(bits, width, height):
        return f"{bits - 1:04b}" * 2 + f"{width - 1:0{bits}b}{height - 1:0{bits}b}"

    decoder.need("AVIF")
    data = saved(photo(64, 64), "AVIF", save_all=True, append_images=[photo(64, 64)] * (frames - 1))
    header = data.index(b"\x12\0\x0a", data.index(b"mdat"))
    bomb = with_bits(data, header, size(6, 64, 64), size(14, 15800, 15000))
    assert "15800x15000" in assert_refused_at_once(tmp_path, "AVIF", bomb)


def test_the_limit_follows_the_size_of_the_file(decoder):
    """Past the limit's check, these fail for the pixels that they lack."""
    exempt, claim = claiming_size("PNG", 15000, 12000), claiming_size("PNG", 14336, 14336)
    answers = decoder.run([exempt, claim.ljust(14336**2 // 4096), claim.ljust(14336**2 // 4096 - 1)])
    assert [status == ERROR_LIMIT for status, _ in answers] == [False, False, True]
