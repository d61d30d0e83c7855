"""What a fuzz target starts from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

SEPARATOR = b"\n--\n"  # FUZZ_SEPARATOR


@dataclass(frozen=True)
class Corpus:
    seeds: Sequence[bytes]
    words: Sequence[str | bytes]


def encoded(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def parts(*contents: str | bytes) -> bytes:
    return SEPARATOR.join(map(encoded, contents))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
