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
