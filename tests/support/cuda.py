"""The CUDA device that the tests use: the one that fovea picks, or else tests/emulator."""

import functools
import json
import re
import subprocess
from dataclasses import dataclass, field

from support import commands

FLAGS = ("--backend", "cuda")


@dataclass(frozen=True)
class Device:
    name: str = ""
    missing: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    emulated: bool = False


def emulator(capability: int = 90) -> dict[str, str]:
    """The variables that put one emulated card in place of the machine's own."""
    return {
        "LD_LIBRARY_PATH": str(commands.BUILD / "tests/emulator"),
        "MOCK_CUDA": f"0000:fe:00.0,{capability},Emulated",
    }


def can_emulate() -> bool:
    return (commands.BUILD / "tests/emulator/libcuda.so.1").exists()


def toolkit_version() -> int:
    """The major version of the one that built the kernels."""
    [nvcc] = re.findall(
        "CUDAToolkit_NVCC_EXECUTABLE:FILEPATH=(.*)", (commands.BUILD / "CMakeCache.txt").read_text()
    )
    return int(re.findall(r"release (\d+)", subprocess.check_output([nvcc, "--version"], text=True))[0])


@functools.cache
def device() -> Device:
    program = commands.BUILD / "fovea"
    if not program.exists() or "cuda" not in commands.run(program, "--version").stdout.split():
        return Device(missing="this build has no CUDA backend")
    done = commands.run(program, "devices", "--json", *FLAGS)
    if done.returncode != 0 and can_emulate():
        return Device("Emulated", environment=emulator(), emulated=True)
    if done.returncode != 0:
        return Device(missing=done.stderr.removeprefix("fovea: ").strip())
    listing = json.loads(done.stdout)
    return Device(listing["entries"][listing["choice"]["entry"]]["description"])
