"""Times a program that speaks the protocol of `fovea worker`. All contenders are timed from outside."""

import re
import select
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support import sve
from support.measure import Rows

START_TIMEOUT = 300


class WorkerError(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    seconds: float  # file to file, the best of the runs
    ready_seconds: float
    peak_rss_mib: float
    rows: Rows


def _reply(worker: subprocess.Popen[bytes], word: str, timeout: float) -> None:
    assert worker.stdout
    if not select.select([worker.stdout], [], [], timeout)[0]:
        raise TimeoutError
    line = worker.stdout.readline().decode(errors="replace").strip()
    if not line.startswith(f"{word} "):
        raise WorkerError(line or "no reply")


def _encode_seconds(worker: subprocess.Popen[bytes], picture: Path, timeout: float) -> float:
    assert worker.stdin
    start = time.perf_counter()
    worker.stdin.write(f"ENC {picture} rows.sve\n".encode())
    _reply(worker, "OK", timeout)
    return time.perf_counter() - start


def _peak_rss_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


def measure(command: Sequence[str], picture: Path, runs: int, timeout: float) -> Timing | None:
    """None when a picture takes longer than `timeout` seconds. Paths must be absolute."""
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=folder, bufsize=0) as worker:
            ready = None
            try:
                _reply(worker, "READY", START_TIMEOUT)
                ready = time.perf_counter() - start
                best = min(_encode_seconds(worker, picture, timeout) for _ in range(runs))
                return Timing(best, ready, _peak_rss_mib(worker.pid), sve.read(Path(folder, "rows.sve")))
            except TimeoutError:
                if ready is None:
                    raise WorkerError(f"not ready after {START_TIMEOUT} s") from None
                return None
            except (WorkerError, BrokenPipeError) as error:
                log.seek(0)
                raise WorkerError(f"{error}\n{log.read()[-2000:]}") from None
            finally:
                worker.kill()
