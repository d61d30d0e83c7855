"""SmolVLM-256M-Instruct, and the GGUF files that llama.cpp's own converter makes of it."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub

from inputs import kept
from support.smolvlm import REAL

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fovea"
# scripts/common.sh puts llama.cpp's source here, and the one package that its converter lacks.
LLAMA = CACHE / "llama-native"


def checkpoint() -> Path:
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(REAL, allow_patterns=patterns))


def _converted(name: str, *flags: str) -> Path:
    def convert(path: Path) -> None:
        print(f"converting {REAL} to {name}", file=sys.stderr)
        converter = LLAMA / "source/convert_hf_to_gguf.py"
        done = subprocess.run(
            [sys.executable, str(converter), str(checkpoint()), "--outfile", str(path), *flags],
            env=os.environ | {"PYTHONPATH": str(LLAMA / "python")},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr[-2000:])

    return kept(CACHE / "smolvlm" / name, convert)


def text_model(file_type: str) -> Path:
    return _converted(f"text-{file_type}.gguf", "--outtype", file_type)


def mmproj(file_type: str) -> Path:
    return _converted(f"mmproj-{file_type}.gguf", "--mmproj", "--outtype", file_type)
