"""The commands that the tests of faults run, and what must hold however such a run ends."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import pytest

from support import commands
from support.faults import Files, Outcome, Rerunner, rerunning
from support.mock_hub import REPOSITORY, MockHub, needs_downloads

Job = AbstractContextManager[Rerunner]

CPU = ("--backend", "cpu", "--threads", 2, "--max-tokens", 16)
# What lets a download or a data set go on later. A retry shows whether it is right.
BOOKKEEPING = re.compile(r"\.incomplete$|\.lock$|/\.fovea/(journal|failed\.txt)$")
# What a killed run may leave: the file that it had not yet renamed.
TEMPORARY = re.compile(r"(^|/)\.fovea-[\d-]+\.tmp$")
SHARD = "model-00001-of-00002.safetensors"


def encode(folder: Path, model: Path, output: str = "out.npy", *flags: object) -> Job:
    picture = commands.picture(folder / "a.png", 90, 70)
    return rerunning(
        folder, "encode", "-m", model, picture, "-o", output, *CPU, *flags, given={output: b"old"}
    )


def _pictures(folder: Path) -> list[Path]:
    names = ["a.png", "b.png", "inner/c.png", "inner/d.png"]
    return [commands.picture(folder / name, 40 + 30 * seed, 70, seed) for seed, name in enumerate(names)]


def encode_many(folder: Path, model: Path) -> Job:
    return rerunning(folder, "encode", "-m", model, *_pictures(folder / "in"), "-o", "out", *CPU)


def encode_data_set(folder: Path, model: Path) -> Job:
    """Two pictures come from a list, and two from a folder."""
    first, second, inner, _ = _pictures(folder / "in")
    words = [inner.parent, "--files-from", "-", "-o", "out"]
    return rerunning(folder, "encode", "-m", model, *words, *CPU, stdin=f"{first}\n{second}\n")


def worker(folder: Path, model: Path) -> Job:
    """The second request repeats the first, and the third needs more memory."""
    small, large = commands.picture(folder / "a.png", 90, 70), commands.picture(folder / "b.png", 200, 90)
    requests = "".join(f"ENC {path} {index}.sve\n" for index, path in enumerate([small, small, large]))
    return rerunning(folder, "worker", "--mmproj", model, *CPU, stdin=requests)


def setup(folder: Path, model: Path) -> Job:
    vision = {
        "gpu": False,
        "min_tokens": 2,
        "env": {"FOVEA_PRECISION": "f32", "A_VARIABLE_OF_THE_USERS": "1"},
    }
    config = {"api_key": "k" * 40, "args": ["--native", "/models/a-text-model.gguf"], "vision": vision}
    words = ["--vision", "cpu", "-m", model, "--max-tokens", 4, "--threads", 2, "--fit", "stretch"]
    given = {"strata.json": json.dumps(config, indent=1).encode()}
    return rerunning(folder, "setup", "--config", "strata.json", *words, given=given)


@contextmanager
def pull(folder: Path) -> Iterator[Rerunner]:
    needs_downloads()
    index = json.dumps({"weight_map": {"visual.weight": SHARD}}).encode()
    with closing(MockHub()) as hub:
        hub.files = {
            "config.json": b'{"a": 1}',
            "model.safetensors.index.json": index,
            SHARD: b"weights" * 999,
        }
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "cache", "HF_HUB_OFFLINE": "0"}
        with rerunning(folder, "pull", f"hf:{REPOSITORY}", env=env) as job:
            yield job


def results(outcome: Outcome) -> Files:
    return {name: content for name, content in outcome.files.items() if not BOOKKEEPING.search(name)}


def spoiled(job: Rerunner, good: Outcome, outcome: Outcome) -> list[str]:
    """The files that are neither as they were nor as a run without faults leaves them."""
    whole = {*job.given.items(), *good.files.items()}
    missing = [name for name in job.given if name not in outcome.files]
    return missing + [name for name, content in results(outcome).items() if (name, content) not in whole]


def _without_times(text: str) -> str:
    return re.sub(r"[\d.]+ m?s\b|(?<=\d )\d+$", "", text, flags=re.MULTILINE)


def flaw(job: Rerunner, good: Outcome, outcome: Outcome, cause: str) -> str | None:
    """A run either does all that `good` did, or fails with a message that matches `cause`."""
    if outcome.status not in (0, 1):
        return "crash"
    if names := spoiled(job, good, outcome):
        return f"spoiled {names}"
    refusals = [line for line in outcome.stdout.splitlines() if line.startswith("ERR")]
    if outcome.status == 0 and not refusals:
        same = results(outcome) == results(good) and _without_times(outcome.stdout) == _without_times(
            good.stdout
        )
        return None if same else "another result"
    if outcome.status == 0 and len(results(outcome)) + len(refusals) != len(results(good)):
        return "replies that do not match the files"
    messages = refusals or [outcome.stderr]
    return None if all(re.search(cause, message) for message in messages) else "unclear"


def assert_retry_finishes(job: Rerunner, good: Outcome, note: object) -> None:
    retried = job.run(fresh=False)
    files = {name: content for name, content in results(retried).items() if not TEMPORARY.search(name)}
    differences = {name for name, _ in files.items() ^ results(good).items()}
    assert (retried.status, differences) == (0, set()), (note, retried)


def assert_no_flaws(flaws: list[str]) -> None:
    if flaws:
        pytest.fail(
            f"{len(flaws)} runs went wrong:\n" + "\n".join(flaws[:: len(flaws) // 12 + 1]), pytrace=False
        )
