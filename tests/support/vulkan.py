"""The Vulkan device that the tests use, a GPU or else lavapipe, and the means to watch fovea on it."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from support import commands
from support.commands import BUILD

CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Where the scripts put conda-forge's shader compiler, lavapipe and validation layers.
TOOLS = CACHES / "fovea/vulkan"
NVIDIA = 0x10DE
PREFERENCE = ["discrete", "integrated", "virtual", "other", "software"]
# Only NVIDIA's cards take that kernel by themselves.
TILED_ATTENTION = {"FOVEA_TUNING": "kernels=tier 1, packed float16;attention=32x32 by 4x4, tiled"}
# In CI, a Vulkan test that cannot run is a failure.
REQUIRED = os.environ.get("FOVEA_TEST_REQUIRE_VULKAN") == "1"


@dataclass(frozen=True)
class Device:
    name: str = ""
    vendor: int = 0
    kind: str = ""
    matrices: bool = False
    loader: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    missing: str | None = None

    @property
    def software(self) -> bool:
        return self.kind == "software"

    @property
    def validated(self) -> bool:
        return "VK_INSTANCE_LAYERS" in self.environment

    @property
    def unvalidated_environment(self) -> dict[str, str]:
        return {name: value for name, value in self.environment.items() if name != "VK_INSTANCE_LAYERS"}

    def lacks_tier(self, tier: int) -> str | None:
        if self.missing or tier == 1:
            return self.missing
        if not self.matrices:
            return f"{self.name} has no cooperative matrices"
        if tier == 3 and self.vendor != NVIDIA:
            return f"{self.name} is not NVIDIA's"
        if _compiled_with("FOVEA_MATRIX_SHADERS=0"):
            return "the shader compiler was too old for it"
        return None


def _compiled_with(flag: str) -> bool:
    listing = BUILD / "compile_commands.json"
    return listing.exists() and flag in listing.read_text()


def only_driver(manifest: Path) -> dict[str, str]:
    """Loaders before 1.3.207 know only the second name."""
    return dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(manifest))


def library_path(first: Path, environment: Mapping[str, str]) -> str:
    return ":".join(filter(None, [str(first), environment.get("LD_LIBRARY_PATH")]))


def _best_device(environment: dict[str, str]) -> Device:
    script = Path(__file__).with_name("vulkan_devices.py")
    done = commands.run(Path(sys.executable), "-I", script, env=environment)
    if done.returncode != 0:
        return Device(missing=f"Vulkan cannot be asked ({done.stderr.strip().splitlines()[-1:]})")
    survey = json.loads(done.stdout.splitlines()[-1])
    devices = [
        Device(**facts, loader=survey["loader"], environment=environment) for facts in survey["devices"]
    ]
    nothing = Device(loader=survey["loader"], missing="Vulkan lists no device")
    return min(devices, key=lambda device: PREFERENCE.index(device.kind), default=nothing)


def _validation() -> dict[str, str]:
    layer = "libVkLayer_khronos_validation.so"
    if not (TOOLS / "lib" / layer).exists():
        return {}
    # With the system's older C++ library the layer fails to load, silently. conda's other libraries stay out.
    folder = TOOLS / "validation"
    folder.mkdir(exist_ok=True)
    for name in [layer, "libstdc++.so.6", "libgcc_s.so.1"]:
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(TOOLS / "lib" / name)
    return {
        "LD_LIBRARY_PATH": library_path(folder, os.environ),
        "VK_LAYER_PATH": str(TOOLS / "share/vulkan/explicit_layer.d"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn,perf",
    }


@functools.cache
def device() -> Device:
    program = BUILD / "strata-vision"
    if not program.exists() or "vulkan" not in commands.run(program, "--version").stdout:
        return Device(missing="this build has no Vulkan backend")
    found = _best_device({})
    if not found.missing and not found.software:
        return found
    environment = {
        "GALLIVM_PERF": "nopt",  # halves the time to compile, which outweighs the time to run
        "MESA_SHADER_CACHE_DIR": os.environ.get("MESA_SHADER_CACHE_DIR", str(CACHES)),
    }
    for lavapipe in TOOLS.glob("share/vulkan/icd.d/lvp_icd*.json"):
        environment |= only_driver(lavapipe)
        if _compiled_with("-fsanitize=address"):
            # The loader unloads drivers, and leaks.supp cannot name a library that is gone.
            environment["LD_PRELOAD"] = str(TOOLS / "lib/libvulkan_lvp.so")
            environment["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    return _best_device(environment | _validation())


def assert_layers_silent(done: subprocess.CompletedProcess[str]) -> None:
    output = done.stdout + done.stderr
    assert not re.search("Validation (Error|Warning|Performance)|VUID-|SYNC-HAZARD", output), output


def need_in_mib(refusal: str) -> int:
    """From the message for too small a budget."""
    match = re.search(r"needs (\d+) MiB even with streamed weights", refusal)
    assert match, refusal
    return int(match[1])


@dataclass(frozen=True)
class Spy:
    """tests/spy/loader.c, with its log in `path`."""

    path: Path

    def environment(self, **settings: object) -> dict[str, str]:
        """For one run: the log starts anew."""
        self.path.write_text("")
        path = library_path(BUILD / "tests/spy", os.environ | device().environment)
        own = {"LOADER": device().loader, "LOG": self.path} | settings
        return {"LD_LIBRARY_PATH": path} | {f"SPY_{key}": str(own[key]) for key in own}

    def calls(self, *names: str) -> list[tuple[str, int, int]]:
        lines = map(str.split, self.path.read_text().splitlines())
        return [(name, int(a), int(b)) for name, a, b in lines if not names or name in names]

    def count(self, name: str) -> int:
        return len(self.calls(name))

    def allocations(self) -> list[tuple[int, bool]]:
        """Each one's size, and whether shaders use it. That tells device memory where all memory is one."""
        buffers, memories = self.calls("CreateBuffer"), self.calls("AllocateMemory")
        return [(memory[2], bool(buffer[2])) for buffer, memory in zip(buffers, memories, strict=True)]

    def unfreed(self) -> int:
        return self.count("AllocateMemory") - sum(handle != 0 for _, handle, _ in self.calls("FreeMemory"))
