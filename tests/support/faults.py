"""Runs a command again and again under tests/faults/, each time with another fault."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TypeVar

import pytest

from support import commands
from support.commands import BUILD, SANITIZED
from support.targets import LARGE
from support.vulkan import library_path

FOREVER = 2**62
Item = TypeVar("Item")
Files = dict[str, bytes]


class Fault(IntEnum):
    """As in tests/faults/faults.h."""

    NONE = 0
    MEMORY = 1
    OWN_MEMORY = 2
    DISK = 3
    KILL = 4
    CAP = 5


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    stdout: str
    stderr: str
    files: Files = field(repr=False)  # all that the working folder then holds
    library: str  # the one that crashed, or else the one whose call failed first
    facts: str = field(repr=False)

    def peak_mib(self, name: str = "VmHWM") -> float:
        """Resident memory, or with "VmPeak" all that was mapped, whether touched or not."""
        return status_mib(self.facts, name)


def status_mib(facts: str, name: str) -> float:
    """From the text of /proc/PID/status."""
    match = re.search(rf"^{name}:\s*(\d+) kB", facts, re.MULTILINE)
    assert match, name
    return int(match[1]) / 1024


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of them, evenly apart."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


class Rerunner:
    """One command in a working folder of its own, which starts with `given`."""

    def __init__(self, server: subprocess.Popen[str], streams: Path, given: Files) -> None:
        self.server, self.streams, self.given = server, streams, given
        self.folder = streams / "work"

    def reset(self) -> None:
        for path in self.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, content in self.given.items():
            (self.folder / name).write_bytes(content)

    def run(self, fault: Fault = Fault.NONE, first: int = 0, last: int = 0, fresh: bool = True) -> Outcome:
        """The calls numbered `first` to `last` fail. Unless `fresh`, it finds what the last run left."""
        if fresh:
            self.reset()
        assert self.server.stdin
        assert self.server.stdout
        self.server.stdin.write(f"{fault} {first} {last}\n")
        status = os.waitstatus_to_exitcode(int(self.server.stdout.readline()))
        paths = [path for path in self.folder.rglob("*") if not path.is_dir()]
        files = {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}
        library = self._text("calls").rpartition(" ")[2].strip()
        return Outcome(status, self._text("out"), self._text("err"), files, library, self._text("status"))

    def calls(self, fault: Fault) -> list[str]:
        """A name for the stack of each call that could fail, in their order."""
        assert self.run(fault).status == 0
        stacks = self._text("calls").splitlines()
        if not stacks and SANITIZED:
            pytest.skip("this compiler links its sanitizer into the program, where it cannot be hidden")
        assert stacks
        return stacks

    def allocations(self, budget: int, fault: Fault = Fault.MEMORY) -> list[int]:
        """The numbers of those to fail. FOVEA_TEST_LARGE takes all, or under a sanitizer one of each stack.
        Otherwise it is `budget` with different stacks, and fewer under a sanitizer."""
        stacks = self.calls(fault)
        if LARGE and not SANITIZED:
            return list(range(1, len(stacks) + 1))
        numbers = sorted({stack: number for number, stack in enumerate(stacks, 1)}.values())
        return numbers if LARGE else spread(numbers, budget // 8 if SANITIZED else budget)

    def _text(self, name: str) -> str:
        return (self.streams / name).read_text(errors="replace")


@contextmanager
def rerunning(
    folder: Path,
    *arguments: object,
    program: str = "fovea",
    stdin: str = "",
    given: Files | None = None,
    env: Mapping[str, str] | None = None,
    patience: int = commands.TIMEOUT,
) -> Iterator[Rerunner]:
    streams = folder / "rerun"
    (streams / "work").mkdir(parents=True, exist_ok=True)
    (streams / "in").write_text(stdin)
    variables = commands.environment(**(env or {}))
    variables |= {
        # By name, since LD_PRELOAD would split a path at its spaces.
        "LD_PRELOAD": f"libfaults.so {variables.get('LD_PRELOAD', '')}",
        "LD_LIBRARY_PATH": library_path(BUILD / "tests", variables),
        "ASAN_OPTIONS": "verify_asan_link_order=0:exitcode=99",
        "UBSAN_OPTIONS": "exitcode=99",
        "FAULTS_FOLDER": str(streams),
        "FAULTS_PATIENCE": str(patience),
    }
    command = [str(word) for word in (BUILD / program, *arguments)]
    with subprocess.Popen(
        command,
        cwd=streams / "work",
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    ) as server:
        yield Rerunner(server, streams, given or {})
