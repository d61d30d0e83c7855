"""Small data sets, and `fovea encode` on them."""

import ctypes
import os
import re
from pathlib import Path

from support import commands

LINE = re.compile(r"(.*): grid \d+x\d+, \d+ x \d+ values, \d+\.\d ms -> (.*)")
QUICK = ["--backend", "cpu", "--threads", "1", "--max-tokens", "1"]
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 24, 1, 2


def pictures(*names: str) -> list[str]:
    """Each has pixels of its own."""
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        commands.picture(Path(name), 32, 32, seed)
    return list(names)


def outputs(folder: str = "out") -> dict[str, bytes]:
    """All files but those in the folder of fovea's own state."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != ".fovea")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def encoded(stdout: str) -> dict[str, str]:
    """From picture to output, in the order of the lines."""
    pairs = LINE.findall(stdout)
    assert len(dict(pairs)) == len(stdout.splitlines()), stdout
    return dict(pairs)


def heed_permissions() -> None:
    """For `preexec_fn`: root would read any folder."""
    for capability in (CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH) if os.geteuid() == 0 else ():
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
