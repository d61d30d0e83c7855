"""Every shader through a current Mesa's compiler, for Radeons that are not there. Nothing runs."""

import heapq
import json
import re
from dataclasses import dataclass
from itertools import pairwise

import pytest

from support import commands, vulkan

# scripts/test unpacks Debian's RADV there, with the C library that it needs.
LIBRARIES = vulkan.CACHES / "fovea/radv/usr/lib/x86_64-linux-gnu"
SPILLS = ["Spilled VGPRs", "Spilled SGPRs", "Scratch size"]
PACKED = re.compile(r"v_pk_(fmac?|mul)_f16|v_dot")

PLAIN, HALVES, DOTS = "tier 1, float16 storage", "tier 1, packed float16", "tier 1, float16 dots"
MATRICES = "tier 2, 16x16x16 matrices"
KERNELS = {
    "navi10": [HALVES, PLAIN],
    "navi21": [DOTS, HALVES, PLAIN],
    "phoenix": [MATRICES, DOTS, HALVES, PLAIN],
    "gfx1201": [MATRICES, DOTS, HALVES, PLAIN],
}


@dataclass(frozen=True)
class Shader:
    report: str

    def statistic(self, name):
        return int(re.search(rf"^{name}: (\d+)", self.report, re.M)[1])

    def inner_loop(self):
        """The vector instructions on the shortest way around the block with the most packed ones.

        That way leaves out the branches that are seldom taken.
        """
        blocks = dict(re.findall(r"^(BB\d+):\n((?:\t.*\n)*)", self.report, re.M))
        vectors = {name: re.findall(r"^\t(v_\w+)", code, re.M) for name, code in blocks.items()}
        exits = {name: re.findall(r"s_c?branch\w* (BB\d+)", code) for name, code in blocks.items()}
        for name, after in pairwise(blocks):
            if not re.search(r"\ts_(branch|endpgm)", blocks[name]):
                exits[name].append(after)
        hottest = max(blocks, key=lambda name: len(PACKED.findall(blocks[name])))
        ways, seen = [(0, hottest, [])], set()
        while ways:
            _, name, passed = heapq.heappop(ways)
            if name == hottest and passed:
                return passed
            for after in exits[name] if name not in seen else []:
                heapq.heappush(ways, (len(passed) + len(vectors[name]), after, passed + vectors[name]))
            seen.add(name)
        return []


@pytest.fixture
def compile_for(build, unavailable, tmp_path):
    """Gives the shaders of each set of kernels, from the fastest set down."""
    if commands.SANITIZED:
        pytest.skip("the sanitizers do not run on another C library")
    if vulkan.device().missing or not (LIBRARIES / "libvulkan_radeon.so").exists():
        unavailable(vulkan.device().missing or "Debian's current RADV is not unpacked")
    manifest = tmp_path / "radeon.json"
    driver = {"library_path": str(LIBRARIES / "libvulkan_radeon.so"), "api_version": "1.4.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))

    def run(family, precision, head_size, which, **settings):
        variables = {
            "AMDGPU_GPU_ID": family,
            "RADV_DEBUG": "shaderstats,nocache",
            "XDG_CACHE_HOME": str(tmp_path),
        }
        if family == "navi21":
            variables["RADV_DEBUG"] += ",asm"
        done = commands.run(
            LIBRARIES / "ld-linux-x86-64.so.2",
            *["--library-path", LIBRARIES, "--preload", LIBRARIES / "libamdgpu_noop_drm_shim.so"],
            *[build / "tests/compile_shaders", precision, head_size, which],
            env=vulkan.only_driver(manifest) | variables | settings,
        )
        assert done.returncode == 0, done.stderr[-2000:]
        *parts, _ = re.split(r"^Kernels: (.*)\n", done.stderr, flags=re.M)
        sets = {
            name: [Shader(report) for report in re.split(r"^\*{20}$", said, flags=re.M)[:-1]]
            for said, name in zip(parts[::2], parts[1::2], strict=True)
        }
        for name, shaders in sets.items():
            assert len(shaders) >= (13 if which == "all" else 3), name
            spills = [[shader.statistic(spill) for spill in SPILLS] for shader in shaders]
            assert not any(map(any, spills)), f"{name}: {spills}"
        return sets

    return run


@pytest.mark.parametrize("precision", ["auto", "int8", "f32"])
@pytest.mark.parametrize("family", KERNELS)
def test_no_shader_spills(compile_for, family, precision, record_property):
    sets = compile_for(family, precision, 72, "all")
    tier_1 = [name for name in KERNELS[family] if name != MATRICES]
    bytes_first = [name.replace(", ", ", int8 and ") for name in tier_1] + [PLAIN]
    wanted = {"auto": KERNELS[family], "int8": tier_1 if family == "navi10" else bytes_first}
    assert list(sets) == wanted.get(precision, ["tier 1, float32"])

    # Three quarters of an inner loop's vector instructions are packed or dot multiply-adds.
    for name in [name for name in sets if family == "navi21" and re.search("packed|dots", name)]:
        loops = [shader.inner_loop() for shader in sets[name] if len(PACKED.findall(shader.report)) > 100]
        attention, *products = [sum(bool(PACKED.match(each)) for each in loop) / len(loop) for loop in loops]
        record_property(
            "accuracy", f"{name} on navi21: products {min(products):.0%}, attention {attention:.0%}"
        )
        assert len(products) >= 4
        assert min(attention, *products) >= 0.75


@pytest.mark.parametrize("family", KERNELS)
def test_tiled_attention_does_not_spill(compile_for, family, record_property):
    sets = compile_for(family, "auto", 72, "attention", FOVEA_TUNING="attention=64x64 by 4x8, tiled")
    tiled = max(sets[HALVES], key=lambda shader: shader.statistic("LDS size"))
    assert tiled.statistic("LDS size") > 32 << 10, "no other attention needs as much"
    if family == "navi21":
        loop = tiled.inner_loop()
        share = sum(bool(PACKED.match(each)) for each in loop) / len(loop)
        record_property("accuracy", f"tiled attention on navi21: {share:.0%}")
        assert share >= 0.75


@pytest.mark.parametrize("head_size", [64, 80, 96, 128])
@pytest.mark.parametrize("family", KERNELS)
@pytest.mark.large
def test_other_heads_keep_their_kernels_and_do_not_spill(compile_for, family, head_size):
    assert list(compile_for(family, "auto", head_size, "attention")) == KERNELS[family]


@pytest.mark.parametrize(
    ("precision", "kernels"), [("auto", [PLAIN]), ("int8", ["tier 1, int8 and float16 storage", PLAIN])]
)
def test_float16_can_be_turned_off(compile_for, precision, kernels):
    assert list(compile_for("navi21", precision, 64, "attention", FOVEA_VULKAN_FLOAT16="off")) == kernels
