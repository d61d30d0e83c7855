"""The ways to run fovea. Every accuracy test runs on each of TARGETS."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support.measure import Rows

# FOVEA_CPU's levels, and the flag in /proc/cpuinfo that each needs.
CPU_LEVELS = {
    "scalar": None,
    "avx2": "avx2",
    "avxvnni": "avx_vnni",
    "avx512": "avx512vl",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "amx": "amx_bf16",
}


@dataclass(frozen=True)
class Target:
    name: str
    flags: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    precision: str = "auto"
    slow: bool = False  # gets one photograph for each real model
    missing: str | None = None  # why this machine cannot run it

    def encode(
        self, build: Path, model: Path, pictures: Sequence[Path], folder: Path, flags: Sequence[str] = ()
    ) -> list[Rows]:
        folder.mkdir(exist_ok=True)
        command = [str(build / "fovea"), "encode", "-m", str(model), *map(str, pictures), "-o", str(folder)]
        command += ["--precision", self.precision, *self.flags, *flags]
        # The caller's own settings, such as FOVEA_FIT, must not change the result.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FOVEA_")}
        done = subprocess.run(command, env=inherited | self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [np.load(folder / f"{picture.stem}.npy") for picture in pictures]


def _cpu_target(level: str, precision: str) -> Target:
    flag = CPU_LEVELS[level]
    present = flag is None or flag in Path("/proc/cpuinfo").read_text().split()
    return Target(
        name=f"{level}-{precision}",
        flags=("--backend", "cpu"),
        environment={"FOVEA_CPU": level},
        precision=precision,
        slow=level == "scalar",
        missing=None if present else f"this CPU lacks {flag}",
    )


def _vulkan_target(tier: int, precision: str) -> Target:
    return Target(
        name=f"vulkan{tier}-{precision}",
        flags=("--backend", "vulkan", "--vulkan-tier", str(tier)),
        precision=precision,
    )


TARGETS = [_cpu_target(level, precision) for level in CPU_LEVELS for precision in ("auto", "f32")]
TARGETS += [_vulkan_target(1, "f32"), *(_vulkan_target(tier, "auto") for tier in (1, 2, 3))]
