"""A real llama-server, with fovea as its encoder, answers as transformers does."""

import io
import os
import re
import time
import wave
from pathlib import Path

import pytest

from support import commands, llama_server, photos
from support.llama_server import png, started, through_fovea

# In a log-probability.
TOLERANCE = 0.01
OTHER_FAMILIES = ["qwen2vl_merger", "qwen2.5vl_merger", "idefics3", "gemma3", "mlp"]

WIDE, TALL = photos.photo("coffee", (410, 250)), photos.photo("astronaut", (224, 384))
ONE = [photos.photo("chelsea", (288, 288)), "What is this?"]
TWO = ["First", WIDE, "and then", TALL, "What changed?"]

pytestmark = pytest.mark.skipif(
    not llama_server.program(),
    reason="needs a build with -DFOVEA_LLAMA for a llama.cpp that has llama-server",
)


def chat_model(family, folder):
    from support.chat_models import ChatModel

    return ChatModel(family, folder)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory, gguf_package):
    return chat_model("qwen3vl_merger", tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("server"), through_fovea("-v", "--threads", 3), *qwen.options
    ) as running:
        yield running


def steps(reply):
    return reply["choices"][0]["logprobs"]["content"]


def compare(model, parts, reply):
    """Whether the tokens are transformers' greedy ones, and the largest error in a log-probability."""
    answer = [step["id"] for step in steps(reply)]
    length, wanted = model.reference(parts, answer)
    assert (reply["usage"]["prompt_tokens"], len(answer)) == (length, 6)
    errors = [
        abs(choice["logprob"] - row[choice["id"]].item())
        for step, row in zip(steps(reply), wanted, strict=True)
        for choice in step["top_logprobs"]
    ]
    return answer == wanted.argmax(-1).tolist(), max(errors)


def check(model, parts, reply):
    same_tokens, error = compare(model, parts, reply)
    assert same_tokens, error
    assert error < TOLERANCE
    return f"log-probabilities within {error:.4f}"


def encodes(server):
    return server.log.count("fovea: encoded a picture")


@pytest.mark.parametrize("parts", [ONE, TWO], ids=["one", "two"])
def test_answers_as_transformers(qwen, server, parts, record_property):
    before = encodes(server)
    record_property("accuracy", check(qwen, parts, server.ask(parts)))
    assert encodes(server) - before == sum(not isinstance(part, str) for part in parts)


def test_a_large_picture_is_decoded_again(tmp_path):
    model, parts = chat_model("gemma3", tmp_path), [photos.photo("coffee", (2500, 1700)), "What is this?"]
    with started(tmp_path, through_fovea(), *model.options) as server:
        check(model, parts, server.ask(parts))


def test_pictures_split_across_batches(qwen, tmp_path):
    with started(tmp_path, through_fovea(), *qwen.options, "-b", 37, "-ub", 32) as server:
        check(qwen, TWO, server.ask(TWO))


@pytest.mark.parametrize(
    "order", [[0, 2, 1], [1, 0, 2], [2, 1, 0]], ids=["row-column", "time-row", "time-column"]
)
@pytest.mark.parametrize("parts", [ONE, TWO], ids=["one", "two"])
def test_swapped_positions_would_fail(qwen, server, parts, order):
    rotary = qwen.recipe.model.get_decoder().rotary_emb
    with rotary.register_forward_pre_hook(lambda _, given: (given[0], given[1][order])):
        assert compare(qwen, parts, server.ask(parts))[1] > 10 * TOLERANCE


def test_the_prompt_cache_knows_pictures_apart(qwen, server):
    server.ask(TWO)
    before = encodes(server)
    asked_again = [*TWO[:-1], "And now?"]
    reply = server.ask(asked_again, cache_prompt=True)
    check(qwen, asked_again, reply)
    assert encodes(server) == before
    assert reply["timings"]["prompt_n"] < 30

    changed = [*TWO[:3], photos.photo("rocket", TALL.size), "And now?"]
    check(qwen, changed, server.ask(changed, cache_prompt=True))
    assert encodes(server) == before + 1


def test_bad_pictures_are_client_errors(qwen, server, tmp_path):
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    for data, cause in [
        (png(WIDE)[:5000], "PNG"),
        (b"no picture at all", "format"),
        (commands.picture_claiming(tmp_path / "huge.png", 30000, 30000).read_bytes(), "30000"),
        (commands.picture(tmp_path / "thin.png", 900, 2).read_bytes(), "900"),
        (sound.getvalue(), "no audio; run without fovea"),
    ]:
        assert server.post([data, "What is this?"])[0] == 400
        assert server.await_log(cause), server.log
    check(qwen, ONE, server.ask(ONE))


def starve_other_threads():
    """On one CPU, a thread that wakes then waits its turn, as the logger's does on a busy machine."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def describe_with_cli(folder, *options):
    program = llama_server.program().with_name("llama-mtmd-cli")
    if not program.exists():
        pytest.skip("this llama.cpp has no llama-mtmd-cli")
    question = ["--image", photos.save(WIDE, folder / "wide.jpg"), "--prompt", "What?", "--predict", 6]
    words = [
        *through_fovea(),
        program,
        *llama_server.EXACT,
        "--jinja",
        "--temp",
        0,
        "--threads",
        1,
        *question,
        *options,
    ]
    return commands.run(*words, env=llama_server.environment(folder), preexec_fn=starve_other_threads)


def test_rows_that_are_not_finite_do_not_reach_the_text_model(qwen, tmp_path):
    good = describe_with_cli(tmp_path, *qwen.options)
    assert good.returncode == 0, good.stderr
    assert re.fullmatch("[a-zA-Z]{6}", good.stdout.strip())
    spoilt = commands.model_with_values(qwen.encoder, "mm.0.bias", 3e38, 256, tmp_path / "overflowing.gguf")
    bad = describe_with_cli(tmp_path, "--model", qwen.text, "--mmproj", spoilt)
    assert (bad.returncode, bad.stdout.strip()) == (1, "")
    assert "fovea: the result is not finite" in bad.stderr


def test_text_alone_is_untouched(qwen, server, tmp_path):
    questions = ["Hello", "A longer question, with ümlauts and <|vision_end|> in it.\n"]
    with started(tmp_path, [], *qwen.options) as stock:
        wanted = [steps(stock.ask([question], max_tokens=24)) for question in questions]
        assert "fovea:" not in stock.log
    server.ask(ONE)
    assert [steps(server.ask([question], max_tokens=24)) for question in questions] == wanted


def encoder_threads(server):
    """State, CPU time and context switches of the threads that block all signals, as only fovea's do."""
    found = {}
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        try:
            status, stat = (task / "status").read_text(), (task / "stat").read_text().rsplit(")")[-1].split()
        except OSError:  # one of the server's has just ended
            continue
        if re.search(r"SigBlk:\s*f{7}e7", status):
            found[task.name] = (stat[0], stat[11:13], re.findall(r"ctxt_switches:\s*(\d+)", status))
    return found


def test_idle_encoder_threads_sleep(server):
    server.ask(ONE)
    deadline = time.monotonic() + 10
    while {state for state, *_ in encoder_threads(server).values()} != {"S"}:
        assert time.monotonic() < deadline, encoder_threads(server)
        time.sleep(0.01)
    asleep = encoder_threads(server)
    assert len(asleep) == 2  # the third is the caller's
    server.ask(["Hello"], max_tokens=200)
    assert encoder_threads(server) == asleep
    server.ask(TWO)
    assert encoder_threads(server) != asleep


def picture_tokens(server, size):
    asked = [server.ask(parts)["usage"]["prompt_tokens"] for parts in ([WIDE.resize(size), "x"], ["x"])]
    return asked[0] - asked[1] - 2


@pytest.mark.parametrize(
    ("own", "least", "most", "threads"),
    [([], 16, 100, 2), (["--min-tokens", 4, "--max-tokens", 9, "--threads", 1], 4, 9, 1)],
    ids=["the server's", "fovea's win"],
)
def test_options(qwen, tmp_path, own, least, most, threads):
    theirs = ["--image-min-tokens", 16, "--image-max-tokens", 100, "--threads", 2, "--no-mmproj-offload"]
    with started(tmp_path, through_fovea(*own), *qwen.options, *theirs) as server:
        assert [picture_tokens(server, (side, side)) for side in (32, 640)] == [least, most]
        assert f"threads: {threads})" in server.log


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_other_families(family, tmp_path, gguf_package, record_property):
    model = chat_model(family, tmp_path)
    with started(tmp_path, through_fovea("-v"), *model.options) as server:
        record_property("accuracy", check(model, TWO, server.ask(TWO)))
        assert encodes(server) == 2  # however many tiles there are


def test_a_picture_read_at_once_must_fit_a_micro_batch(tmp_path, gguf_package):
    options = [*chat_model("gemma3", tmp_path).options, "-ub", 32]
    message = "36 tokens at once; set -b and -ub"
    words, _ = llama_server.command(through_fovea(), *options)
    at_the_start = commands.run(*words, env=llama_server.environment(tmp_path))
    assert at_the_start.returncode == 1
    assert message in at_the_start.stderr
    spelled = ["--ubatch_size" if word == "-ub" else word for word in words]
    assert message in commands.run(*spelled, env=llama_server.environment(tmp_path)).stderr
    at_the_picture = describe_with_cli(tmp_path, *options)
    assert at_the_picture.returncode == 1
    assert message in at_the_picture.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("unknown family", "strange_merger.*run without fovea"),
        ("no language model's", "rows of a vit model.*run without fovea"),
        ("not a pair", "rows of 96 values, and the text model reads rows of 144"),
    ],
)
def test_unusable_encoders_stop_the_start(qwen, tiny_gguf, tiny_vit, tmp_path, fault, message):
    encoder = {"no language model's": tiny_vit, "not a pair": tiny_gguf}.get(fault)
    encoder = encoder or commands.spoiled_model(qwen.encoder, fault, tmp_path / "spoiled.gguf")
    words, _ = llama_server.command(through_fovea(), "--model", qwen.text, "--mmproj", encoder)
    done = commands.run(*words, env=llama_server.environment(tmp_path))
    assert done.returncode == 1, done.stderr
    assert re.search(message, done.stderr)


def test_the_router_hands_fovea_to_its_servers(qwen, tmp_path):
    presets = tmp_path / "presets.ini"
    presets.write_text(f"[tiny]\nmodel = {qwen.text}\nmmproj = {qwen.encoder}\n")
    with started(tmp_path, through_fovea(), "--models-preset", presets) as router:
        check(qwen, ONE, router.ask(ONE, model="tiny"))
        assert router.await_log("fovea: the vision encoder runs on")
