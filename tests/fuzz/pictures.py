"""Seeds for the targets that read pictures."""

import struct

from fuzz.corpus import Corpus


def _exif(order: str, kind: int, orientation: int) -> bytes:
    width = struct.pack(f"{order}HHII", 0x100, 4, 1, 640)
    entry = struct.pack(f"{order}HHI{'H2x' if kind == 3 else 'I'}", 0x112, kind, 1, orientation)
    return (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2) + width + entry


def exif() -> Corpus:
    seeds = [_exif("<", 3, 6), _exif(">", 4, 8), b"Exif\0\0" + _exif(">", 3, 3)]
    return Corpus(seeds, [b"Exif\0\0", b"MM\0*", b"II*\0", b"\x01\x12", b"\x12\x01"])


def _bmp(header: bytes, tables: bytes, pixels: bytes) -> bytes:
    start = 14 + len(header) + len(tables)
    return b"BM" + struct.pack("<I4xI", start + len(pixels), start) + header + tables + pixels


def _info(bits: int, compression: int = 0, height: int = 2, extra: bytes = b"") -> bytes:
    return struct.pack("<IiiHHI20x", 40 + len(extra), 3, height, 1, bits, compression) + extra


def bmp() -> Corpus:
    palette, pixels = bytes(range(16)), bytes(range(24))
    rgb565 = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
    argb = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    runs = bytes([2, 1, 0, 0, 0, 3, 1, 2, 3, 0, 0, 2, 1, 1, 1, 2, 0, 1])
    seeds = [
        *(_bmp(_info(bits), palette, pixels) for bits in (1, 2, 4, 8)),
        *(_bmp(_info(bits, height=-2), b"", pixels) for bits in (16, 24, 32)),
        _bmp(struct.pack("<IHHHH", 12, 3, 2, 1, 4), palette, pixels),
        _bmp(_info(16, 3), rgb565, pixels),
        _bmp(_info(32, 3, extra=argb), b"", pixels),
        _bmp(_info(32, 6), argb, pixels),
        _bmp(_info(8, 1, 4), palette, runs),
        _bmp(_info(4, 2, 4), palette, runs),
    ]
    return Corpus(seeds, [b"\0\1", b"\0\2", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xff\xff\xff\xff"])


def _box(name: bytes, *contents: bytes) -> bytes:
    return struct.pack(">I", 8 + sum(map(len, contents))) + name + b"".join(contents)


def _heif(kind: bytes, item: bytes, properties: bytes = b"") -> bytes:
    """One item, which lies in idat."""
    entry = _box(b"infe", struct.pack(">IHH", 2 << 24, 1, 0), kind)
    place = struct.pack(">I6H2I", 1 << 24, 0x4400, 1, 1, 1, 0, 1, 0, len(item))
    boxes = [_box(b"iinf", struct.pack(">IH", 0, 1), entry), _box(b"iloc", place), _box(b"idat", item)]
    return _box(b"meta", bytes(4), *boxes, _box(b"iprp", _box(b"ipco", properties)))


def heif_sizes() -> Corpus:
    sequence_set = b"\x42\1\1" + b"\x11" * 12 + b"\xa0\x20\x81\x05"
    hevc = _box(b"hvcC", bytes(22), struct.pack(">2B2H", 1, 33, 1, len(sequence_set)), sequence_set)
    seeds = [
        _heif(b"grid", struct.pack(">4B2H", 0, 0, 1, 1, 128, 128), hevc),
        _heif(b"iovl", struct.pack(">2B8x2I", 0, 1, 640, 480)),
        _heif(b"av01", b"\x12\0\x0a\6\x18\x15\x7f\xfd\x82\x04"),
    ]
    return Corpus(seeds, [b"meta", b"infe", b"hvcC", b"av01", b"grid", b"\0\0\3", b"\0\0\0\1"])
