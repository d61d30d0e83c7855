"""Installs and packs the build under test, outside the checkout."""

import os
import re
import subprocess
from pathlib import Path

from support.commands import BUILD, TIMEOUT, environment

SOURCE = Path(__file__).parents[2]


def setting(name: str) -> str:
    """A variable of the build's CMake cache."""
    found = re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def output(*words: object, cwd: Path | None = None, **variables: str) -> str:
    """Runs a program that has to succeed, and to say nothing of a warning."""
    command = [str(word) for word in words]
    done = subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stderr.lower(), done.stderr
    return done.stdout


def install(prefix: Path, *options: str, stage: Path | str = "") -> Path:
    output("cmake", "--install", BUILD, "--prefix", prefix, *options, DESTDIR=str(stage))
    return prefix


def pack(generator: str, folder: Path) -> Path:
    """Under a strict umask, which must not reach the package."""
    strictly = ["sh", "-c", 'umask 077 && exec "$@"', "sh"]
    output(*strictly, "cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (package,) = (path for path in folder.iterdir() if path.is_file())
    return package


def files(root: Path) -> set[str]:
    return {os.path.relpath(path, root) for path in root.rglob("*") if not path.is_dir()}
