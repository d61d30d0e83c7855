"""Seeds for the worker's lines."""

from fuzz.corpus import Corpus

LONGEST_REQUEST = 2 * 4096 + 16


def worker() -> Corpus:
    seeds = [
        "ENC a b.png out\r\nQUIT\nENC a b\n",
        "ENC r o\nENC l o\nENC e o\nENC a w\nENC a a\nENC a model",
        "ENC ré€😀 o\n\nENC a\0 b\n",
        *("ENC r o".ljust(LONGEST_REQUEST + more, "o") + "\nENC a b\n" for more in (0, 1)),
    ]
    words: list[str | bytes] = [
        "ENC ",
        "QUIT",
        "\ufeff",
        "\r\n",
        "%s%n",
        b"\xed\xa0\x80",
        b"\xc0\x80",
        b"\xf4\x90\x80\x80",
    ]
    return Corpus([seed.encode() for seed in seeds], words)
