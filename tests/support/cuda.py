"""The CUDA device that the tests use: the one that fovea picks."""

import functools
import json
from dataclasses import dataclass

from support import commands

FLAGS = ("--backend", "cuda")


@dataclass(frozen=True)
class Device:
    name: str = ""
    missing: str | None = None


@functools.cache
def device() -> Device:
    program = commands.BUILD / "fovea"
    if not program.exists() or "cuda" not in commands.run(program, "--version").stdout.split():
        return Device(missing="this build has no CUDA backend")
    done = commands.run(program, "devices", "--json", *FLAGS)
    if done.returncode != 0:
        return Device(missing=done.stderr.removeprefix("fovea: ").strip())
    listing = json.loads(done.stdout)
    return Device(listing["entries"][listing["choice"]["entry"]]["description"])
