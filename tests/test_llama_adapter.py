"""`fovea run` and libfovea-mtmd.so, short of a server's answers."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import commands, llama_server
from support.llama_server import ADAPTER, LIBRARIES, through_fovea

pytestmark = pytest.mark.skipif(not ADAPTER.exists(), reason="needs a build with -DFOVEA_LLAMA")


def run(*words, folder, **variables):
    return commands.run(*words, env=llama_server.environment(folder) | variables)


def symbols(library, kind):
    listing = subprocess.check_output(["nm", "-D", kind, library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


@pytest.fixture(scope="module")
def models(tmp_path_factory, gguf_package):
    from support.chat_models import ChatModel

    model = ChatModel("qwen3vl_merger", tmp_path_factory.mktemp("qwen"))
    return [model.text, model.encoder]


def test_no_function_falls_through_to_the_real_library():
    public = re.compile(r"mtmd_|_Z\d+mtmd_get_memory_usage")
    theirs = set(filter(public.match, symbols(LIBRARIES / "libmtmd.so", "--defined-only")))
    assert len(theirs) > 40
    assert symbols(ADAPTER, "--defined-only") == theirs


def test_the_preload_needs_only_the_c_library():
    needed = re.findall(r"NEEDED\s+(\S+)", subprocess.check_output(["objdump", "-p", ADAPTER], text=True))
    assert needed, needed
    assert all(re.match(r"(lib(c|m|dl|pthread|asan|ubsan)\.so|ld-)", name) for name in needed)


def test_the_contract_of_libmtmd(build, models, tmp_path):
    done = run(
        *through_fovea("--device", "cpu"),
        build / "tests" / "mtmd_client",
        *models,
        folder=tmp_path,
        ASAN_OPTIONS="",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fovea: the vision encoder runs on" in done.stderr
    assert "clip_" not in done.stderr  # llama.cpp's own encoder reports all that it loads


def test_settings_and_cards(build, tiny_folder):
    done = commands.run(build / "tests" / "mtmd_start", tiny_folder)
    assert done.returncode == 0, done.stdout + done.stderr


def test_audio_in_the_encoder_file_is_mentioned(build, models, tmp_path):
    import gguf

    from support import mmproj

    text, encoder = models
    hearing = tmp_path / "hearing.gguf"
    reader, writer = gguf.GGUFReader(encoder), gguf.GGUFWriter(hearing, "clip")
    writer.add_bool("clip.has_audio_encoder", True)
    for name, field in reader.fields.items():
        if name.startswith("clip."):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    mmproj.finish(writer)
    done = run(
        *through_fovea("--device", "cpu"), build / "tests" / "mtmd_client", text, hearing, folder=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "for audio, run without fovea" in done.stderr


def test_another_llama_cpp_is_refused(build, models, tmp_path):
    other = tmp_path / "libllama.so"
    other.write_bytes((LIBRARIES / "libllama.so").read_bytes() + b"\0")
    script = 'LD_PRELOAD="$LD_PRELOAD:$OTHER" LD_LIBRARY_PATH="$REST" exec "$@"'
    words = ["sh", "-c", script, "sh", build / "tests" / "mtmd_client", *models]
    done = run(*through_fovea(), *words, folder=tmp_path, OTHER=str(other), REST=str(LIBRARIES))
    assert done.returncode == 1
    assert re.search(f"built for another llama.cpp: {other} .*FOVEA_LLAMA", done.stderr)


def test_a_function_that_is_not_offered_says_so(tmp_path):
    call = "import ctypes; ctypes.CDLL(None).mtmd_test_create_input_chunks()"
    done = run(*through_fovea(), sys.executable, "-c", call, folder=tmp_path)
    assert done.returncode == 1
    assert "calls mtmd_test_create_input_chunks, which fovea does not" in done.stderr


def test_a_server_without_libmtmd_is_told_of(tmp_path):
    done = run(*through_fovea(), shutil.copy("/bin/true", tmp_path / "llama-server"), folder=tmp_path)
    assert done.returncode == 0
    assert "-DBUILD_SHARED_LIBS=ON" in done.stderr


def test_other_programs_are_unharmed(tmp_path):
    script = 'yes | head -n 1; printf "[%s]" "$@"; exit 7'
    done = run(*through_fovea(), "sh", "-c", script, "sh", "a b", "", "--", "-v", folder=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (7, "y\n[a b][][--][-v]", "")


@pytest.mark.skipif(" " in str(ADAPTER), reason="LD_PRELOAD cannot name this folder; see the next test")
def test_the_environment(build, tmp_path):
    preload = f"{llama_server.sanitizer_variables().get('LD_PRELOAD', '')} libm.so.6"
    given = {
        "LD_PRELOAD": preload,
        "FOVEA_MAX_TOKENS": "bad",
        "FOVEA_FIT": "letterbox",
        "CUDA_VISIBLE_DEVICES": "1",
    }
    done = run(
        *through_fovea("--max-tokens=300", "--device", "03:00.0"), "env", "-0", folder=tmp_path, **given
    )
    seen = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])
    assert {
        name: seen[name] for name in seen if name in given or name.startswith(("FOVEA_", "MTMD_"))
    } == given | {
        "LD_PRELOAD": f"{preload}:{ADAPTER}",
        "FOVEA_MAX_TOKENS": "300",
        "FOVEA_DEVICE": "03:00.0",
        "MTMD_CPP_LIB": str(build / "mtmd"),
    }


def test_a_folder_that_ld_preload_cannot_name(build, models, tmp_path):
    folder = tmp_path / "a b:c $LIB"
    folder.mkdir()
    for name in ["fovea", "libfovea-mtmd.so", "libfovea.so.0"]:
        shutil.copy(build / name, folder)
    parent = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"  # it closes all descriptors
    words = [
        "run",
        "--device",
        "cpu",
        "--",
        sys.executable,
        "-c",
        parent,
        build / "tests" / "mtmd_client",
        *models,
    ]
    done = run(folder / "fovea", *words, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "fovea: the vision encoder runs on" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "name a program"),
        (["--max-tokens", "many", "--", "true"], 2, "max-tokens must be"),
        (["--pool", "mean", "--", "true"], 2, "pool must be none"),
        (["--normalize", "--", "true"], 2, "normalize must be off"),
        (["--", "no-such-program"], 127, "cannot run no-such-program: No such file"),
        (["--", os.devnull], 126, "Permission denied"),
    ],
)
def test_bad_commands(build, words, status, message):
    done = commands.run(build / "fovea", "run", *words)
    assert done.returncode == status
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_a_build_without_the_adapter_says_how_to_get_one(build, tmp_path):
    done = commands.run(shutil.copy(build / "fovea", tmp_path), "run", "--", "true")
    assert done.returncode == 1
    assert "-DFOVEA_LLAMA=" in done.stderr


def test_an_unknown_interface_stops_only_a_build_that_asked_for_it(tmp_path):
    prefix, project = tmp_path / "llama", tmp_path / "project"
    if not (LIBRARIES.parent / "include" / "mtmd.h").exists():
        pytest.skip("the adapter was built for a source tree")
    (prefix / "include").mkdir(parents=True)
    for pattern in ["ggml*.h", "gguf.h", "llama.h", "mtmd*.h"]:
        for header in (LIBRARIES.parent / "include").glob(pattern):
            changed = header.read_text().replace(
                "mtmd_free(mtmd_context * ctx", "mtmd_free(mtmd_context * ctx, int how"
            )
            (prefix / "include" / header.name).write_text(changed)
    (prefix / "lib").symlink_to(LIBRARIES)
    (prefix / "bin").mkdir()
    (prefix / "bin" / "llama-server").touch()
    root = Path(__file__).parents[1]
    project.mkdir()
    (project / "include").symlink_to(root / "include")
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(only C)\n"
        f'add_subdirectory("{root}/adapters/llama.cpp" adapter)'
    )
    cmake = ["cmake", "-G", "Ninja", "-S", project, "-B", tmp_path / "build"]
    found = commands.run(*cmake, env={"PATH": f"{prefix}/bin:{os.environ['PATH']}"})
    assert found.returncode == 0
    assert re.search("No adapter .* does not know .*mtmd_free", found.stdout)
    named = commands.run(*cmake, f"-DFOVEA_LLAMA={prefix}")
    assert named.returncode == 1
    assert "mtmd_free" in named.stderr
