"""The ways to run fovea. Every accuracy test runs on each of TARGETS."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support import commands, cuda, vulkan
from support.measure import Rows

# FOVEA_CPU's levels, and the flag in /proc/cpuinfo that each needs.
CPU_LEVELS = {
    "scalar": None,
    "neon": "asimd",
    "avx2": "avx2",
    "avxvnni": "avx_vnni",
    "avx512": "avx512vl",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "amx": "amx_bf16",
}
# Under an emulator the file describes the host.
CPU_FLAGS = (os.environ.get("FOVEA_TEST_CPU_FLAGS") or Path("/proc/cpuinfo").read_text()).split()


@dataclass(frozen=True)
class Target:
    name: str
    flags: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    precision: str = "auto"
    slow: bool = False  # gets one photograph for each real model
    missing: str | None = None  # why this machine cannot run it
    required: bool = False  # being missing is then an error
    cases: frozenset[str | None] | None = None  # the only ones it takes
    tier: int = 0  # of Vulkan
    cuda_kernels: str = ""  # a pattern for their name
    streamed: bool = False  # within the least budget that the model allows

    def takes(self, case: str | None) -> bool:
        return self.cases is None or case in self.cases

    def skip_slow_variant(self) -> None:
        """For tests that encode many times. On a software device, one set of shaders stands for all."""
        if self.tier and self.slow and self.name != "vulkan1-auto" and not LARGE:
            pytest.skip("slow on a software device; FOVEA_TEST_LARGE=1 runs it")

    def markers(self, case: str | None) -> list[str]:
        level = self.environment.get("FOVEA_CPU")
        applies = {
            "driver": self.tier > 0,
            "sanitized": case in SANITIZED_CASES.get(self.name, ()),
            "repeat": (level == "scalar" and case not in SCALAR_CASES)
            or (self.slow and bool(self.cuda_kernels)),
            "emulated": case in EMULATED_CASES.get(self.name, ()),
        }
        return [marker for marker in applies if applies[marker]]

    def encode(
        self,
        build: Path,
        model: Path,
        pictures: Sequence[Path],
        folder: Path,
        flags: Sequence[str] = (),
        top_tier: int = 3,
    ) -> list[Rows]:
        folder.mkdir(exist_ok=True)
        arguments = ["encode", "-v", "-m", model, *pictures, "-o", folder, "--precision", self.precision]
        run = partial(commands.run, build / "fovea", *arguments, *self.flags, *flags, env=self.environment)
        budget = (
            ["--vram-budget", vulkan.need_in_mib(run("--vram-budget", 1).stderr)] if self.streamed else []
        )
        done = run(*budget)
        assert done.returncode == 0, done.stderr
        if (level := self.environment.get("FOVEA_CPU")) in ("scalar", "neon") and self.precision != "int8":
            assert f"({level} {'f32' if self.precision == 'f32' else 'int16'}," in done.stderr, done.stderr
        if self.tier:
            vulkan.assert_layers_silent(done)
            assert f" on {vulkan.device().name} (tier {min(self.tier, top_tier)}," in done.stderr
        if self.environment.get("FOVEA_TUNING"):
            assert ", tuned" in done.stderr, done.stderr
        if self.cuda_kernels:
            assert re.search(rf" on {re.escape(cuda.device().name)} \({self.cuda_kernels},", done.stderr)
        if self.tier or self.cuda_kernels:
            assert ("float32" in done.stderr) == (self.precision == "f32"), done.stderr
            assert ("streaming weights" in done.stderr) == self.streamed, done.stderr
        return [np.load(folder / f"{picture.stem}.npy") for picture in pictures]


def _cpu_target(level: str, precision: str) -> Target:
    flag = CPU_LEVELS[level]
    present = flag is None or flag in CPU_FLAGS
    return Target(
        name=f"{level}-{precision}",
        flags=("--backend", "cpu"),
        environment={"FOVEA_CPU": level},
        precision=precision,
        slow=level == "scalar",
        cases=SCALAR_CASES | {None, "few_tokens"} if level == "scalar" and not LARGE else None,
        missing=None if present else f"this CPU lacks {flag}",
    )


def _vulkan_target(
    name: str, tier: int, software_cases: frozenset[str], cases: frozenset[str] | None = None
) -> Target:
    device = vulkan.device()
    return Target(
        name=name,
        flags=("--backend", "vulkan", "--vulkan-tier", str(tier)),
        environment=device.environment,
        slow=device.software,
        missing=device.lacks_tier(tier),
        required=vulkan.REQUIRED and tier < 3,
        cases=software_cases if device.software else cases,
        tier=tier,
    )


def _cuda_target(
    name: str, kernels: str, emulated_cases: set[str], *flags: str, cases: frozenset[str] | None = None
) -> Target:
    device = cuda.device()
    if device.emulated:
        cases = SOFTWARE_CASES & (cases or SOFTWARE_CASES) if LARGE else frozenset(emulated_cases)
    return Target(
        name,
        (*cuda.FLAGS, *flags),
        device.environment,
        slow=device.emulated,
        missing=device.missing,
        cases=cases,
        cuda_kernels=kernels,
    )


LARGE = os.environ.get("FOVEA_TEST_LARGE") == "1"
DINOV2 = "facebook/dinov2-small"
# A software device spends its time compiling, so it gets the cases that differ in their shaders, and those
# that stress the same shaders with other values. Its second tier is the slowest to compile.
SAME_SHADERS = frozenset({"head_72", "beyond_f16", "outliers_beyond_f16", "rising_scores"})
FAMILIES = {"qwen2", "qwen25", "vit", "smolvlm_patch_14", "gemma3", "llava_outliers", "clip", "siglip"}
FAMILIES |= {"lfm2", "naflex", "minicpm", "muse", "dinov2_registers", "dinov3", "gemma4", "gemma4_unified"}
# Between them these have every kind of step.
FEW_FAMILIES = {"qwen25", "llava_outliers", "siglip", "minicpm", "gemma4", "gemma4_unified"}
SOFTWARE_CASES = SAME_SHADERS | (FAMILIES if LARGE else FEW_FAMILIES) | {"head_136", "dinov2_swiglu"}
ANY_SIZE = ("pixtral", "mistral3", "lightonocr", "glm4v", "glm_ocr", "glm5", "paddleocr")
ANY_SIZE_IN_BOTH_FORMATS = {form + name for name in ANY_SIZE for form in ("", "gguf_")}
SOFTWARE_CASES |= ANY_SIZE_IN_BOTH_FORMATS if LARGE else {"gguf_mistral3", "glm5"}
SOFTWARE_CASES_OF_TIER = {
    1: SOFTWARE_CASES | ({DINOV2} if LARGE else set()),
    2: SOFTWARE_CASES | {DINOV2} if LARGE else SAME_SHADERS,
    3: SAME_SHADERS,
}
# Budgets are whole MiB, so smaller models fit the least one without streaming.
STREAMED_CASES = frozenset({"head_72", "head_20_wide", DINOV2, "google/vit-base-patch16-224"})
# The scalar kernels differ from the others in their vectors alone, and heads have the awkward sizes.
SCALAR_CASES = frozenset({"head_20_wide", "head_64", "head_72", "head_80", "head_128", "head_136"})
SANITIZED_CASES = {"avx2-auto": FEW_FAMILIES | {"head_20_wide", "gguf_mistral3", "glm5", "lfm2", "muse"}}
# Emulated arithmetic is slow: small grids on both levels, and more keys than one block on NEON.
EMULATED_CASES = {
    "scalar-auto": {"few_tokens"},
    "scalar-f32": {"few_tokens"},
    "neon-auto": {"few_tokens", "vit_classifier", "rising_scores"},
    "neon-f32": {"few_tokens", "vit_classifier"},
}

TARGETS = [_cpu_target(level, precision) for level in CPU_LEVELS for precision in ("auto", "f32")]
TARGETS += [
    _vulkan_target(f"vulkan{tier}-auto", tier, cases) for tier, cases in SOFTWARE_CASES_OF_TIER.items()
]
TARGETS += [
    replace(
        _vulkan_target("vulkan1-packed", 1, SAME_SHADERS | ({DINOV2} if LARGE else set())),
        flags=("--backend", "vulkan", "--vulkan-tier", "1", "--vulkan-float16", "on"),
    ),
    replace(
        _vulkan_target("vulkan1-tiled", 1, SAME_SHADERS | ({DINOV2} if LARGE else set())),
        flags=("--backend", "vulkan", "--vulkan-tier", "1", "--vulkan-float16", "on"),
        environment=vulkan.device().environment | vulkan.TILED_ATTENTION,
    ),
    replace(_vulkan_target("vulkan1-f32", 1, frozenset({"head_72", "rising_scores"})), precision="f32"),
    replace(
        _vulkan_target(
            "vulkan-streamed",
            next((tier for tier in (3, 2) if not vulkan.device().lacks_tier(tier)), 1),
            frozenset({"head_72"}),
            STREAMED_CASES,
        ),
        streamed=True,
    ),
]
TARGETS += [
    _cuda_target("cuda-auto", "CUDA tier [123]", {"qwen25_wide_windows"}),
    _cuda_target("cuda2-auto", "CUDA tier [12]", {"rising_scores", "siglip"}, "--cuda-tier", "2"),
    _cuda_target("cuda1-auto", "CUDA tier 1", {"beyond_f16"}, "--cuda-tier", "1"),
    replace(_cuda_target("cuda-f32", "CUDA", {"few_tokens"}), precision="f32"),
    replace(_cuda_target("cuda-streamed", "CUDA tier [123]", set(), cases=STREAMED_CASES), streamed=True),
]
