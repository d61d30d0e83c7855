"""One worker, thousands of good and bad requests: the same replies, and flat memory and descriptors."""

import os
import random
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import commands, vulkan
from support.commands import SANITIZED
from support.faults import status_mib
from support.picture_files import KINDS, claiming_size, photo, saved
from support.targets import LARGE

ROUNDS = 10


def requests(decoder, folder):
    """Each line with the start of its reply."""
    sizes, replies = random.Random(1), {}

    def add(content, reply, output="out.sve"):
        name = f"{len(replies)}.img"
        (folder / name).write_bytes(content)
        replies[f"ENC {name} {output}"] = reply

    for kind in filter(decoder.reads, KINDS):
        for _ in range(6 if LARGE else 2):
            whole = saved(photo(sizes.randint(8, 400), sizes.randint(8, 300)), kind)
            add(whole, "OK")
        add(whole[: len(whole) // 2], "ERR cannot read")
        add(claiming_size(kind, 15800, 15800), "ERR the image could not be preprocessed")
    picture = saved(photo(), "PNG")
    add(picture[:100] + bytes(50) + picture[150:], "ERR cannot read")
    add(b"", "ERR cannot read")
    add(saved(photo(402, 2), "PNG"), "ERR the image could not be preprocessed")
    for output in ("absent/out.sve", ".", "/dev/full", "0.img/x"):
        add(picture, "ERR cannot write", output)
    replies |= dict.fromkeys(["ENC absent.img out.sve", "ENC . out.sve"], "ERR cannot read")
    return replies | dict.fromkeys(["", "ENC", "ENC a\0 b", "ENC " + "x" * 9000], "ERR expected")


@contextmanager
def worker(build, folder, *arguments, env):
    command = [build / "fovea", "worker", "--max-tokens", "32", "--threads", "2", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=folder, env=commands.environment(**env), **pipes) as process:
        assert process.stdout.readline().startswith("READY")
        yield process
    assert process.returncode == 0


def usage(process):
    facts = Path(f"/proc/{process.pid}/status").read_text()
    return status_mib(facts, "VmRSS"), len(os.listdir(f"/proc/{process.pid}/fd"))


def assert_flat_under_load(process, replies, folder, count):
    first_rows = {}

    def ask(line):
        process.stdin.write(line + "\n")
        reply = process.stdout.readline()
        assert re.match(replies[line], reply), (line, reply)
        if reply.startswith("OK"):
            rows = (folder / "out.sve").read_bytes()
            assert first_rows.setdefault(line, rows) == rows, line

    for line in replies:
        ask(line)
    order, samples = random.Random(2), [usage(process)]
    for _ in range(ROUNDS):
        for line in order.choices(list(replies), k=count // ROUNDS):
            ask(line)
        samples.append(usage(process))
    memory, descriptors = zip(*samples, strict=True)
    print(f"{count} requests: MiB {[round(mib, 1) for mib in memory]}, descriptors {descriptors}")
    assert len(set(descriptors)) == 1
    assert not [name for name in os.listdir(folder) if name.startswith(".")]
    # The heap breathes with the pictures' sizes, so the lows count. A sanitizer holds freed memory back, and
    # looks for leaks itself when the worker ends.
    assert SANITIZED or min(memory[-3:]) < max(memory[:3]) + 1


def test_on_the_cpu(build, tiny_gguf, decoder, tmp_path):
    count = 10_000 if LARGE else 50 if SANITIZED else 600
    replies = requests(decoder, tmp_path)
    with worker(build, tmp_path, "--mmproj", tiny_gguf, env={}) as process:
        assert_flat_under_load(process, replies, tmp_path, count)


@pytest.mark.large
def test_on_vulkan(build, tiny_gguf, decoder, tmp_path, unavailable):
    if missing := vulkan.device().missing:
        unavailable(missing)
    replies = requests(decoder, tmp_path)
    words = ["--mmproj", tiny_gguf, "--gpu", "--backend", "vulkan", "--vulkan-tier", "1"]
    with worker(build, tmp_path, *words, env=vulkan.device().unvalidated_environment) as process:
        assert_flat_under_load(process, replies, tmp_path, 500)
