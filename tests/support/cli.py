"""What the tests of the fovea command share."""

import os
import re
from collections.abc import Callable
from subprocess import CompletedProcess

Run = Callable[..., CompletedProcess[str]]


def succeeded(result: CompletedProcess[str]) -> str:
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def assert_one_line_failure(result: CompletedProcess[str], status: int, pattern: str) -> None:
    assert result.returncode == status, result.stderr
    assert not result.stdout, result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert re.search(pattern, result.stderr), result.stderr


def files(folder: str = ".") -> list[str]:
    return sorted(os.listdir(folder))
