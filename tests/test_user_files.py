"""Text files as Windows and editors save them, and paths with spaces and letters beyond ASCII."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from support import commands
from support.mock_hub import REPOSITORY, MockHub, needs_downloads

INDEX = "model.safetensors.index.json"
# With a composed and a decomposed accent, and what shells, printf and URLs take for syntax.
AWKWARD = "Größe 图 🙂 é e\u0301 '%s' $x #1"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands.picture(Path("a.png"), 90, 70)


@pytest.fixture
def rows(fovea):
    def encode(model, picture="a.png", output="a.sve", **options):
        done = fovea(
            "encode", "-m", model, picture, "-o", output, "--backend", "cpu", "--max-tokens", 8, **options
        )
        assert done.returncode == 0, done.stderr
        return Path(output).read_bytes()

    return encode


@pytest.fixture
def hub(tiny_gguf):
    needs_downloads()
    with closing(MockHub()) as server:
        server.files = {"mmproj.gguf": tiny_gguf.read_bytes()}
        yield server


def online(hub, **variables):
    return {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "XDG_CACHE_HOME": ""} | variables


def as_notepad(text):
    return ("\ufeff" + text.replace("\n", "\r\n")).encode()


def sharded_copy(folder, copy, shard):
    shutil.copytree(folder, copy)
    (copy / "model.safetensors").rename(copy / shard)
    (copy / INDEX).write_text(json.dumps({"weight_map": {"visual.pos_embed.weight": shard}}, indent=2))
    return copy


# ---- Text ----


def test_a_models_configs(rows, tiny_folder):
    model = sharded_copy(tiny_folder, Path("model"), "model-00001-of-00001.safetensors")
    for name in ["config.json", "preprocessor_config.json", INDEX]:
        (model / name).write_bytes(as_notepad((model / name).read_text()))
    assert rows(model) == rows(tiny_folder)


def test_a_topology(fovea):
    text = json.dumps({"entries": [{"api": "vulkan", "type": "cpu", "description": "Größe"}]}, indent=1)
    Path("plain.json").write_text(text)
    Path(AWKWARD).write_bytes(as_notepad(text))
    plain, saved = (
        fovea("devices", "--json", "--from", name, check=True) for name in ["plain.json", AWKWARD]
    )
    assert json.loads(saved.stdout)["entries"][0]["description"] == "Größe"
    assert saved.stdout == plain.stdout


def test_the_token_file(fovea, hub):
    Path("token").write_bytes(as_notepad("hf_secret\n"))
    fovea("pull", f"hf:{REPOSITORY}", env=online(hub, HF_HOME="."), check=True)
    assert hub.seen[0].authorization == "Bearer hf_secret"


def test_files_of_requests_joined(fovea, tiny_gguf):
    requests = b"".join(as_notepad(text) for text in ["ENC a.png 1.sve\n", "ENC a.png 2.sve\n", "QUIT\n"])
    done = fovea("worker", "--mmproj", tiny_gguf, input=requests + b"ENC a.png 3.sve\n", encoding=None)
    assert [line.split()[0] for line in done.stdout.splitlines()] == [b"READY", b"OK", b"OK"]
    assert Path("1.sve").read_bytes() == Path("2.sve").read_bytes()


# ---- Paths ----


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_model_picture_and_output(rows, tiny_gguf, tiny_folder, locale):
    folder = Path(AWKWARD)
    model = sharded_copy(tiny_folder, folder, f"{AWKWARD}-00001-of-00001.safetensors")
    gguf, picture = (
        shutil.copy(path, folder / f"{AWKWARD}{path.suffix}") for path in [tiny_gguf, Path("a.png")]
    )
    for awkward, plain in [(model, tiny_folder), (gguf, tiny_gguf)]:
        assert rows(awkward, picture, folder / f"{AWKWARD}.sve", env={"LC_ALL": locale}) == rows(plain)


@pytest.mark.parametrize("variable", ["HOME", "HF_HOME", "XDG_CACHE_HOME"])
def test_the_cache(rows, hub, tiny_gguf, variable):
    env = online(hub, **{variable: str(Path(AWKWARD).resolve())})
    assert rows(f"hf:{REPOSITORY}", env=env) == rows(tiny_gguf)
    assert len(list(Path(AWKWARD).rglob("mmproj.gguf"))) == 1
    assert rows(f"hf:{REPOSITORY}", env=env | {"HF_HUB_OFFLINE": "1"}) == rows(tiny_gguf)


def test_setup_and_then_the_worker(fovea, hub):
    home = Path(AWKWARD).resolve()
    home.mkdir()
    config, picture = home / f"{AWKWARD}.json", shutil.copy("a.png", home / AWKWARD)
    words = ["--config", config, "--vision", "cpu", "-m", f"hf:{REPOSITORY}", "--max-tokens", 8]
    fovea("setup", *words, env=online(hub, HOME=str(home)), check=True)
    vision = json.loads(config.read_text())["vision"]
    assert Path(vision["mmproj"]).is_relative_to(home)
    # The protocol splits a request at its last space, so an output's name has none.
    done = commands.run(vision["exe"], "--mmproj", vision["mmproj"], input=f"ENC {picture} 图.sve\n")
    assert done.stdout.splitlines()[1].startswith("OK")
    assert Path("图.sve").exists()


# ---- Names that others chose ----

ESCAPES = ["../x.gguf", "a/../../x.gguf", "/x.gguf", "..\\x.gguf", "a//x.gguf", "./x.gguf", "x\n.gguf"]


def test_names_in_a_listing_are_never_fetched_if_they_could_leave_the_cache(fovea, hub):
    hub.files = {name.replace("x", "mmproj"): b"content" for name in ESCAPES}
    env = online(hub, HF_HOME="deep/down/cache")
    for name in ["", *(f"/{name}" for name in hub.files)]:
        assert fovea("pull", f"hf:{REPOSITORY}{name}", env=env).returncode in (1, 2)
    assert [seen.path for seen in hub.seen] == [f"/api/models/{REPOSITORY}/revision/main"]
    assert not Path("deep").exists()


def test_an_escaped_name_is_not_decoded_into_a_path(fovea, hub):
    name = "%2e%2e%2f%2e%2e%2fmmproj.gguf"
    hub.files = {name: b"content"}
    path = fovea("pull", f"hf:{REPOSITORY}", env=online(hub, HF_HOME="cache"), check=True).stdout.strip()
    assert path == f"cache/hub/models--owner--name/snapshots/{hub.commit}/{name}"
    assert Path(path).read_bytes() == b"content"
