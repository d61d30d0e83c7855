"""Finds an installed llama.cpp and builds bench/mtmd_worker.c against its libmtmd."""

import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "bench" / "mtmd_worker.c"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fovea"


def _prefix(pattern: str) -> Path | None:
    return next((header.parents[1] for header in CACHE.glob(f"{pattern}/include/mtmd.h")), None)


def conda_prefix() -> Path | None:
    """conda-forge's build, from scripts/test. Its CPU code has no AVX, so its speed means nothing."""
    return _prefix("llama-conda")


def native_prefix() -> Path | None:
    """The build for this CPU inside llama-cpp-python, from scripts/bench."""
    return _prefix("peers/lib/python*/site-packages")


def build_worker(prefix: Path, folder: Path) -> Path:
    program = folder / "mtmd_worker"
    command = [os.environ.get("CC", "cc"), "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", str(SOURCE)]
    if "mtmd_helper_init_opt" in (prefix / "include" / "mtmd-helper.h").read_text():
        command.append("-DMTMD_HAS_INIT_OPTIONS")
    command += ["-o", str(program), "-isystem", f"{prefix}/include", f"-L{prefix}/lib"]
    # Each library is named, since one with a search path of its own ignores the program's.
    command += [
        f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,{prefix}/lib",
        "-lmtmd",
        "-lllama",
        "-lggml",
        "-lggml-base",
    ]
    command += ["-lggml-cpu"] if (prefix / "lib/libggml-cpu.so").exists() else []
    subprocess.run(command, check=True)
    return program
