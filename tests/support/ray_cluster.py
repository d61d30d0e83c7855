"""Runs `ray_job.py` on a Ray cluster that keeps to the loopback interface, and looks at its processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from support import binding, commands

Found = TypeVar("Found")

VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: listen on loopback, and look for no route out
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_memory_monitor_refresh_ms": "0",  # only the test kills actors
    "PYTHONDONTWRITEBYTECODE": "",  # or each of a dozen processes compiles Ray and pandas anew
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPATH": f"{Path(__file__).with_name('loopback')}:{binding.VARIABLES['PYTHONPATH']}",
}


@dataclass(frozen=True)
class Cluster:
    driver: subprocess.Popen[bytes]
    log: Path

    def processes(self) -> list[int]:
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(entry.name)) == self.driver.pid:
                    found.append(int(entry.name))
        return found

    def reader_of(self, file: Path) -> int | None:
        for process in self.processes():
            with contextlib.suppress(OSError):
                if any(link.readlink() == file for link in Path(f"/proc/{process}/fd").iterdir()):
                    return process
        return None

    def wait_for(self, look: Callable[[], Found | None]) -> Found:
        deadline = time.monotonic() + commands.TIMEOUT
        while not (found := look()):
            assert self.driver.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)
        return found

    def finish(self) -> int:
        return self.driver.wait(commands.TIMEOUT)


@contextlib.contextmanager
def running(folder: Path, variables: Mapping[str, str] | None = None, **job: object) -> Iterator[Cluster]:
    log, refused = folder / "job.log", folder / "refused.log"
    inherited = {name: value for name, value in commands.environment().items() if not name.startswith("RAY_")}
    inherited.pop("CUDA_VISIBLE_DEVICES", None)
    own = binding.VARIABLES | VARIABLES | {"LOOPBACK_LOG": str(refused), "HOME": str(folder)}
    # The paths of Ray's sockets must be short.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch,
        log.open("w") as output,
    ):
        description = json.dumps(job | {"scratch": scratch}, default=str)
        driver = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("ray_job.py"), description],
            env=inherited | own | dict(variables or {}),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        cluster = Cluster(driver, log)
        try:
            yield cluster
        finally:
            for process in cluster.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            driver.wait()
    assert not refused.exists(), refused.read_text()
