"""A full disk and SIGKILL at each call that changes a file: no partial file, and a retry that finishes."""

import os
import re
import signal
import subprocess
from contextlib import closing

import pytest

from support import commands, jobs
from support.commands import SANITIZED
from support.faults import FOREVER, Fault, spread
from support.mock_hub import REPOSITORY, MockHub, needs_downloads
from support.targets import LARGE


@pytest.fixture(params=["encode", "encode_many", "encode_data_set", "worker", "setup", "pull"])
def job(request, tmp_path, tiny_gguf):
    model = [] if request.param == "pull" else [tiny_gguf]
    with getattr(jobs, request.param)(tmp_path, *model) as opened:
        yield opened


def changes(job, fault):
    numbers = range(1, len(job.calls(fault)) + 1)
    return numbers if LARGE else spread(numbers, 1 if SANITIZED else 8)


def test_a_full_disk(job):
    good, refused = job.run(), 0
    for number in changes(job, Fault.DISK):
        for last in (number, FOREVER) if LARGE else (number,):
            outcome = job.run(Fault.DISK, number, last)
            assert not jobs.flaw(job, good, outcome, "No space left on device"), (number, outcome)
            refused += "No space left" in outcome.stdout + outcome.stderr
            jobs.assert_retry_finishes(job, good, number)
    assert refused or SANITIZED


@pytest.mark.skipif(SANITIZED, reason="a killed run gives a sanitizer nothing to check")
def test_sigkill(job):
    good = job.run()
    for number in changes(job, Fault.KILL):
        outcome = job.run(Fault.KILL, number, number)
        assert outcome.status == -signal.SIGKILL, (number, outcome)
        assert [name for name in jobs.spoiled(job, good, outcome) if not jobs.TEMPORARY.search(name)] == []
        jobs.assert_retry_finishes(job, good, number)


def test_bytes_that_a_full_disk_lost_are_not_resumed(tmp_path):
    """A small file has no checksum that would show the loss."""
    with jobs.pull(tmp_path) as job:
        good = job.run()
        for number in range(1, len(job.calls(Fault.DISK)) + 1):
            if re.search(
                r"config\.json: cannot write \S+/blobs/\w+:", job.run(Fault.DISK, number, number).stderr
            ):
                jobs.assert_retry_finishes(job, good, number)
                return
    pytest.fail("no fsync failed")


# ---- Several processes ----


@pytest.fixture
def hub():
    needs_downloads()
    with closing(MockHub()) as server:
        server.files = {"config.json": b"{}", "model.safetensors": os.urandom(100_000)}
        yield server


def start_pull(build, hub, folder):
    env = commands.environment(HF_ENDPOINT=hub.url, HF_HOME=str(folder), HF_HUB_OFFLINE="0")
    command = [build / "fovea", "pull", f"hf:{REPOSITORY}"]
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def assert_pulled(process, hub):
    path, errors = process.communicate(timeout=commands.TIMEOUT)
    assert process.returncode == 0, errors
    for name, content in hub.files.items():
        with open(f"{path.strip()}/{name}", "rb") as file:
            assert file.read() == content


def test_a_waiting_pull_takes_over_from_a_killed_one(build, hub, tmp_path):
    hub.faults = ["stall"]
    with start_pull(build, hub, tmp_path) as first:
        assert hub.stalled.wait(commands.TIMEOUT)
        second = start_pull(build, hub, tmp_path)
        assert "waiting for another download" in second.stderr.readline()
        first.kill()
    assert_pulled(second, hub)
    assert len(hub.store_ranges()) == 2


def test_pulls_that_start_together_download_once(build, hub, tmp_path):
    rounds = 30 if LARGE else 1
    for round_number in range(rounds):
        for process in [start_pull(build, hub, tmp_path / str(round_number)) for _ in range(4)]:
            assert_pulled(process, hub)
    assert hub.store_ranges() == [None] * rounds


# ---- A closed pipe ----


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(
    "line", ["encode -v -m MODEL a.png -o /dev/stdout", "setup -v --vision cpu -m MODEL --config c"]
)
def test_a_closed_pipe_is_an_error_only_for_results(build, tiny_gguf, tmp_path, line, stream):
    commands.picture(tmp_path / "a.png")
    reader, writer = os.pipe()
    os.close(reader)
    words = [tiny_gguf if word == "MODEL" else word for word in line.split()]
    done = commands.run(
        build / "fovea", *words, *jobs.CPU, cwd=tmp_path, errors="replace", **{stream: writer}
    )
    os.close(writer)
    assert done.returncode == (stream == "stdout")
    assert stream == "stderr" or "Broken pipe" in done.stderr
