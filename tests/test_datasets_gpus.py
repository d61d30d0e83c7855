"""fovea encode --gpus, on one Vulkan device that poses as several cards."""

import re
import shutil

import pytest

from support import commands, vulkan
from support.datasets import encoded, outputs, pictures
from support.targets import LARGE

CARDS = [
    "integrated,0000:6a:00.0,32000,30000,APU",
    "discrete,0000:03:00.0,8192,8000,Twin",
    "discrete,0000:04:00.0,8192,1,Full",
    "discrete,0000:06:00.0,8192,7000,Twin",
]
FIRST, SECOND = "0000:03:00.0", "0000:06:00.0"
COUNT = 8
SLOW = "lavapipe is slow; FOVEA_TEST_LARGE=1 runs it"
slow = pytest.mark.skipif(not LARGE, reason=SLOW)


@pytest.fixture(autouse=True)
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return pictures(*(f"in/{number:02}.png" for number in range(COUNT)))


@pytest.fixture
def encode(build, spy, tiny_gguf):
    """Keywords in capitals are the spy's settings."""

    def run(*arguments, status=0, env=None, **settings):
        variables = vulkan.device().environment | spy.environment(CARDS=";".join(CARDS), **settings)
        variables["LD_LIBRARY_PATH"] = vulkan.library_path(build / "tests/mock", variables)
        variables.pop("VK_INSTANCE_LAYERS", None)  # they would see through the disguise
        flags = ["--backend", "vulkan", "--max-tokens", 1, "--batch-tokens", 2, "--threads", 4, "-v"]
        command = [build / "fovea", "encode", "-m", tiny_gguf, "-o", "out", *flags, *arguments]
        done = commands.run(*command, env=variables | (env or {}))
        assert done.returncode == status, done.stderr
        return done

    return run


def shares(done):
    return {card: int(count) for card, count in re.findall(r"fovea: (\S+) encoded (\d+)$", done.stderr, re.M)}


def cards_that_computed(spy):
    return {card for _, card, dispatched in spy.calls("QueueSubmit") if dispatched}


@pytest.mark.skipif(commands.SANITIZED and not LARGE, reason=SLOW)
def test_cards_share_the_work_and_stand_in_for_each_other(encode, spy, names):
    encode("in", "--device", f"{FIRST},{SECOND}", "-o", "alone")
    assert cards_that_computed(spy) == {1}
    alone = outputs("alone")
    assert len(set(alone.values())) == COUNT

    done = encode("in", "--gpus", "all")
    assert (outputs(), sorted(encoded(done.stdout))) == (alone, names)
    assert (sorted(shares(done)), sum(shares(done).values())) == ([FIRST, SECOND], COUNT)
    assert min(shares(done).values()) > 0
    assert cards_that_computed(spy) == {1, 3}

    shutil.rmtree("out")
    done = encode("in", "--gpus", "all", LOSE_CARD1=0)
    assert f"warning: {FIRST} failed, and the others take its work: the GPU was lost" in done.stderr
    assert (outputs(), sorted(encoded(done.stdout))) == (alone, names)


@slow
def test_the_run_stops_when_the_last_card_is_lost(encode):
    done = encode("in", "--gpus", "all", "--batch-tokens", 1, status=1, LOSE_CARD1=0, LOSE_CARD3=0)
    assert done.stderr.count("the others take its work") == 1
    assert done.stderr.endswith(f"stopped with {COUNT - 1} left: no picture can be encoded any more\n")


@slow
def test_one_reset_costs_neither_a_picture_nor_the_card(encode, spy):
    flags = ["in", "--gpus", "all", "--batch-tokens", 1]
    encode(*flags, "-o", "/dev/null")
    done = encode(*flags, FAIL_QueueSubmit=f"{spy.count('QueueSubmit')} -4")
    assert spy.count("CreateDevice") == 3
    assert ("warning" not in done.stderr, len(outputs())) == (True, COUNT)


@slow
def test_a_card_that_keeps_resetting_is_given_up(encode, spy):
    encode("in/00.png", "-o", "/dev/null")
    for_one_picture = sum(dispatched for _, _, dispatched in spy.calls("QueueSubmit"))
    pictures(*(f"in/more/{number}.png" for number in range(COUNT)))
    done = encode("in", "--batch-tokens", 1, status=1, RESET_CARD1=for_one_picture)
    assert done.stderr.endswith(f"stopped with {2 * COUNT - 9} left: no picture can be encoded any more\n")


@slow
def test_a_card_that_does_not_start_is_left_out(encode, names):
    done = encode(*names[:2], "--gpus", "03:00.0,apu", FAIL_CreateDevice="1 -3")
    assert "warning: 03:00.0 did not start" in done.stderr
    assert (shares(done), sorted(outputs())) == ({"apu": 2}, ["00.npy", "01.npy"])


@slow
def test_all_keeps_to_the_cards_that_a_scheduler_gave(encode, names):
    mock = {"MOCK_CUDA": f"{FIRST},61,Twin;{SECOND},61,Twin", "CUDA_VISIBLE_DEVICES": "1"}
    assert shares(encode(*names[:2], "--gpus", "all", env=mock)) == {SECOND: 2}


@pytest.mark.parametrize(
    ("cards", "status", "words"),
    [("03:00.0,Vulkan1", 2, "twice"), ("03:00.0,ff:00.0", 3, "ff:00.0"), ("03:00.0,full", 3, "Full")],
)
def test_each_named_card_must_be_there_once_and_have_room(encode, spy, cards, status, words):
    assert words in encode("in", "--gpus", cards, status=status).stderr
    assert spy.count("CreateDevice") == 0
