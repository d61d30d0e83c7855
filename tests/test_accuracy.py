"""Seeded towers, from picture file to rows, against transformers in float32."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from support import cases, checkpoints, measure, reference, targets

F16_MAX = 65504
BF16_TARGETS = {"avx512bf16-auto", "amx-auto"}


@pytest.fixture(scope="session")
def made_cases(tmp_path_factory):
    return functools.cache(lambda name: cases.CASES[name](tmp_path_factory.mktemp(name)))


@pytest.fixture
def case(request, made_cases):
    if request.param.startswith("gguf"):
        request.getfixturevalue("gguf_package")
    return made_cases(request.param)


@pytest.mark.parametrize("case", cases.CASES, indirect=True)
def test_rows_match(build, case, target, tmp_path, record_property, request):
    if request.node.callspec.params["case"] == "rising_scores" and target.name in BF16_TARGETS:
        request.applymarker(pytest.mark.xfail(reason="8 bits cannot hold scores this large", strict=True))
    bar = measure.FLOAT32 if target.precision == "f32" else measure.SEEDED
    results = target.encode(build, case.model, case.pictures, tmp_path, case.flags, case.top_tier)
    checks = [measure.check(rows, wanted, bar) for rows, wanted in zip(results, case.expected, strict=True)]
    record_property("accuracy", max(checks)[1])


@pytest.mark.parametrize("case", ["head_72", "dinov2_swiglu"], indirect=True)
def test_bytes_repeat_whatever_the_threads_and_the_picture_before(build, case, target, tmp_path):
    target.skip_slow_variant()

    def encoded(pictures, threads):
        results = target.encode(build, case.model, pictures, tmp_path / threads, ["--threads", threads])
        return {picture: rows.tobytes() for picture, rows in zip(pictures, results, strict=True)}

    alone = encoded(case.pictures, "1")
    assert encoded(case.pictures[::-1], "2") == alone
    assert target.slow or encoded(case.pictures, "5") == alone


@pytest.mark.skipif("avx512_vnni" not in targets.CPU_FLAGS, reason="this CPU lacks avx512_vnni")
@pytest.mark.parametrize("case", ["many_tokens", "outliers_in_thousands"], indirect=True)
def test_vnni_changes_no_byte(build, case, tmp_path):
    """On AMD's processors it goes through Winograd's inner product."""
    plain, vnni = (
        [rows.tobytes() for rows in target.encode(build, case.model, case.pictures, tmp_path, case.flags)]
        for target in targets.TARGETS
        if target.name in ("avx512-auto", "avx512vnni-auto")
    )
    assert vnni == plain


@pytest.mark.skipif("amx_bf16" not in targets.CPU_FLAGS, reason="this CPU lacks amx_bf16")
def test_amx_follows_scores_that_rise_past_the_range_of_its_weights(build, tmp_path):
    """AVX-512's bf16 kernels round the scores alike, and look for the maximum in every block."""
    case = cases.qwen(tmp_path, replace(checkpoints.TINY, head_size=72, blocks=1, deepstack=(), rise=600))
    plain, amx = (
        target.encode(build, case.model, case.pictures, tmp_path)
        for target in targets.TARGETS
        if target.name in BF16_TARGETS
    )
    for rows, wanted in zip(amx, plain, strict=True):
        measure.check(rows, wanted, measure.SEEDED)


# The tests below show that those above can fail.


@pytest.mark.parametrize("case", ["picture_sizes", "head_72", "outliers_beyond_f16", "dinov2"], indirect=True)
@pytest.mark.reference
def test_no_token_could_pass_for_another(case):
    for rows in case.expected:
        units = rows / measure.lengths(rows)[:, None]
        similarity = units @ units.T
        np.fill_diagonal(similarity, 0)
        assert similarity.max() < measure.SEEDED.worst


def swap_rotary_positions(tower):
    tower.rotary_emb.register_forward_pre_hook(lambda _, inputs: (inputs[0], inputs[1].flip(-1)))


def drop_a_bias(tower):
    tower.blocks[1].attn.proj.bias.zero_()


def drop_a_norm_weight(tower):
    tower.blocks[1].norm1.weight.fill_(1)


def scale_the_output(tower):
    for merger in [tower.merger, *tower.deepstack_merger_list]:
        merger.register_forward_hook(lambda _module, _inputs, output: output * 1.05)


def spoil_one_value(tower):
    tower.merger.linear_fc2.bias[0] = np.nan


@pytest.mark.parametrize(
    "fault", [swap_rotary_positions, drop_a_bias, drop_a_norm_weight, scale_the_output, spoil_one_value]
)
@pytest.mark.reference
def test_the_check_sees_a_fault(fault, made_cases):
    case = made_cases("picture_sizes")
    tower = checkpoints.qwen_tower(checkpoints.TINY)

    def check():
        rows = reference.rows(tower, checkpoints.qwen_processor(), Image.open(case.pictures[0]))
        measure.check(rows, case.expected[0], measure.SEEDED)

    check()
    fault(tower)
    with pytest.raises(AssertionError, match="of the tolerance"):
        check()


@pytest.mark.parametrize(
    ("name", "modules", "least"),
    [
        ("thousands", ["blocks.0", "blocks.0.mlp.act_fn"], 2000),
        ("outliers_in_thousands", ["blocks.0"], 2000),
        ("beyond_f16", ["blocks.0", "blocks.0.mlp.act_fn"], F16_MAX),
        ("outliers_beyond_f16", ["blocks.0"], F16_MAX),
    ],
)
@pytest.mark.reference
def test_large_activations_are_large(name, modules, least, tmp_path):
    tower = checkpoints.qwen_tower(cases.CASES[name].keywords["tower"])
    peaks = []
    for module in modules:
        tower.get_submodule(module).register_forward_hook(lambda _m, _i, out: peaks.append(out.abs().max()))
    picture = Image.open(cases.picture_file(tmp_path, cases.PHOTOS[0]))
    reference.rows(tower, checkpoints.qwen_processor(), picture)
    assert len(peaks) == len(modules)
    assert min(peaks) > least


@pytest.mark.reference
def test_rising_scores_rise(monkeypatch, tmp_path):
    """By over twice the 15 powers of two that a GPU's softmax allows before it moves its reference."""
    attend, rises = torch.nn.functional.scaled_dot_product_attention, []

    def watch(queries, keys, *rest, **options):
        scores = queries @ keys.mT / queries.shape[-1] ** 0.5 / np.log(2)
        rises.append((scores.amax(-1) - scores[..., :64].amax(-1)).min())
        return attend(queries, keys, *rest, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watch)
    tower = checkpoints.qwen_tower(cases.CASES["rising_scores"].keywords["tower"])
    tower.set_attn_implementation("sdpa")
    picture = Image.open(cases.picture_file(tmp_path, cases.PHOTOS[0]))
    reference.rows(tower, checkpoints.qwen_processor(), picture)
    assert rises[0] > 30
