"""The ways to run `--precision int8` on its own kernels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from support import commands
from support.measure import Rows
from support.targets import CPU_FLAGS, CPU_LEVELS

# On avx2 an imitation of VNNI gives the bytes of avxvnni.
LEVELS = [
    pytest.param(level, marks=pytest.mark.skipif(CPU_LEVELS[level] not in CPU_FLAGS, reason=f"no {level}"))
    for level in ("avx2", "avxvnni", "avx512vnni")
]


def encode(
    level: str, model: Path, pictures: Sequence[Path], folder: Path, *flags: str
) -> tuple[list[Rows], str]:
    """Returns each picture's rows, and the log."""
    folder.mkdir(exist_ok=True)
    arguments = ["encode", "-v", "-m", str(model), "-o", str(folder), "--backend", "cpu", *flags]
    environment = {"FOVEA_CPU": level, "FOVEA_EMULATE_VNNI": "1"}
    done = commands.run(commands.BUILD / "fovea", *arguments, *pictures, "--precision=int8", env=environment)
    assert done.returncode == 0, done.stderr
    assert f"({level} int8," in done.stderr, done.stderr
    return [np.load(folder / f"{picture.stem}.npy") for picture in pictures], done.stderr
