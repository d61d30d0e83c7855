"""Seeded models of the families that see one square through a CLIP or SigLIP tower, and their cases."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from PIL import Image

from support import checkpoints, measure
from support.case import PHOTOS, Case, picture_file

REAL_SIGLIP = "google/siglip-base-patch16-224"
PICTURES = (*PHOTOS, "strip.png")
SIDE = 116  # 8 patches, and 4 pixels that fill none
TOWER = {
    "hidden_size": 64,
    "num_attention_heads": 2,
    "intermediate_size": 112,
    "num_hidden_layers": 2,
    "image_size": SIDE,
    "patch_size": 14,
}
TEXT = {
    "vocab_size": 64,
    "hidden_size": 96,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE = {"height": SIDE, "width": SIDE}
LLAVA_BLOCKS = 4


def gemma3(tokens: int = 4, **tower: Any) -> Any:
    vision = TOWER | {"vision_use_head": False} | tower
    text = TEXT | {"num_key_value_heads": 1, "head_dim": 16}
    config = transformers.Gemma3Config(vision_config=vision, text_config=text, mm_tokens_per_image=tokens)
    return checkpoints.seeded(transformers.Gemma3ForConditionalGeneration(config))


def llava(outlier: float = 0, **options: Any) -> Any:
    """With `outlier`, two channels that reach the projector hold that much, as in the published tower."""
    vision = TOWER | {"num_hidden_layers": LLAVA_BLOCKS}
    config = transformers.LlavaConfig(vision_config=vision, text_config=dict(TEXT), **options)
    model = checkpoints.seeded(transformers.LlavaForConditionalGeneration(config))
    if outlier:
        channels = checkpoints.OUTLIER_CHANNELS
        model.model.vision_tower.encoder.layers[-2].mlp.fc2.bias[channels] = outlier
        model.model.multi_modal_projector.linear_1.weight[:, channels] /= outlier
    return model


def clip(kind: str = "CLIPModel") -> Any:
    whole = transformers.CLIPConfig(vision_config=TOWER, text_config=TEXT, projection_dim=40)
    config = whole if kind == "CLIPModel" else transformers.CLIPVisionConfig(**TOWER, projection_dim=40)
    return checkpoints.seeded(getattr(transformers, kind)(config))


def siglip(kind: str = "SiglipModel") -> Any:
    whole = transformers.SiglipConfig(vision_config=TOWER, text_config=TEXT)
    model = checkpoints.seeded(
        getattr(transformers, kind)(whole if kind == "SiglipModel" else whole.vision_config)
    )
    getattr(model, "vision_model", model).head.probe *= 16  # so that it prefers some rows to others
    return model


def processor(model: Any) -> Any:
    kind = model.config.model_type
    if kind.startswith(("clip", "llava")):
        return transformers.CLIPImageProcessorPil(size={"shortest_edge": SIDE}, crop_size=SQUARE)
    stretching = (
        transformers.Gemma3ImageProcessorPil if kind == "gemma3" else transformers.SiglipImageProcessorPil
    )
    return stretching(size=SQUARE)


def rows(model: Any, prepare: Any, picture: Path) -> measure.Rows:
    pixels = prepare(images=Image.open(picture), return_tensors="pt")["pixel_values"].to(model.dtype)
    output = getattr(model, "get_image_features", model)(pixel_values=pixels)
    values = (output.image_embeds if "image_embeds" in output else output.pooler_output)[0]
    result: measure.Rows = values.detach().float().reshape(-1, values.shape[-1]).numpy()
    return result


def _case(folder: Path, path: Path, model: Any, names: Sequence[str] = PICTURES) -> Case:
    pictures = [picture_file(folder, name) for name in names]
    return Case(path, pictures, [rows(model, processor(model), picture) for picture in pictures])


def _saved(folder: Path, make: Callable[..., Any], **options: Any) -> Case:
    model = make(**options)
    return _case(folder, checkpoints.save(model, processor(model), folder / "model", sharded=True), model)


def _terse_llava(folder: Path) -> Case:
    """The published config.json leaves out whatever is a default."""
    case = _saved(folder, llava)
    vision = TOWER | {"num_hidden_layers": LLAVA_BLOCKS}
    (case.model / "config.json").write_text(json.dumps({"model_type": "llava", "vision_config": vision}))
    (case.model / "preprocessor_config.json").write_text(json.dumps({"size": SIDE, "crop_size": SIDE}))
    return case


def _normalized(folder: Path, make: Callable[..., Any], *flags: str) -> Case:
    case = _saved(folder, make)
    kept = [each.mean(axis=0, keepdims=True) if flags else each for each in case.expected]
    units = [(each / measure.lengths(each)[:, None]).astype("float32") for each in kept]
    return replace(case, expected=units, flags=("--normalize", *flags))


def write_gemma3(model: Any, path: Path, file_type: str, *, old: bool = False) -> Path:
    from support import clip_mmproj, mmproj

    tower, projector = model.model.vision_tower, model.model.multi_modal_projector
    writer = clip_mmproj.begin(path, "gemma3", tower.config, processor(model), file_type)
    if projector.kernel_size != 4:
        writer.add_uint32("clip.vision.projector.scale_factor", projector.kernel_size)
    own = {
        "mm.soft_emb_norm.weight": projector.mm_soft_emb_norm.weight + 1,
        "mm.input_projection.weight": projector.mm_input_projection_weight,
    }
    mmproj.add_tensors(writer, [*clip_mmproj.tensors(tower, exchanged=old), *own.items()], file_type)
    mmproj.finish(writer)
    return path


def write_llava(model: Any, path: Path, file_type: str, amend: Callable[[Any], object] | None = None) -> Path:
    """As the legacy converter does: without the last block and the final norm."""
    from support import clip_mmproj, mmproj

    tower, projector = model.model.vision_tower, model.model.multi_modal_projector
    writer = clip_mmproj.begin(path, "mlp", tower.config, processor(model), file_type)
    writer.add_uint32("clip.vision.block_count", LLAVA_BLOCKS - 1)
    writer.add_uint32("clip.vision.projection_dim", 768)
    writer.add_bool("clip.has_llava_projector", True)
    dropped = ("v.post_ln", f"v.blk.{LLAVA_BLOCKS - 1}.")
    kept = [pair for pair in clip_mmproj.tensors(tower, exchanged=True) if not pair[0].startswith(dropped)]
    for stem, linear in [("mm.0", projector.linear_1), ("mm.2", projector.linear_2)]:
        kept += linear.named_parameters(stem)
    mmproj.add_tensors(writer, kept, file_type)
    if amend:
        amend(writer)
    mmproj.finish(writer)
    return path


def _gguf_gemma3(folder: Path, file_type: str, tokens: int, *, old: bool) -> Case:
    model = gemma3(tokens)
    return _case(folder, write_gemma3(model, folder / "mmproj.gguf", file_type, old=old), model, PHOTOS)


def _gguf_llava(
    folder: Path, file_type: str, amend: Callable[[Any], object] | None = None, layer: int = -2
) -> Case:
    model = llava(vision_feature_layer=layer)
    return _case(folder, write_llava(model, folder / "mmproj.gguf", file_type, amend), model, PHOTOS)


def _drop_projector_type(writer: Any) -> None:
    del writer.kv_data[0]["clip.projector_type"]


def _name_layer_2(writer: Any) -> None:
    writer.add_array("clip.vision.feature_layer", [2])


CASES: dict[str, Callable[[Path], Case]] = {
    "gemma3": partial(_saved, make=gemma3),
    "gguf_gemma3": partial(_gguf_gemma3, file_type="F16", tokens=16, old=False),
    "gguf_gemma3_old": partial(_gguf_gemma3, file_type="Q8_0", tokens=4, old=True),
    "llava": _terse_llava,
    "llava_outliers": partial(_saved, make=llava, outlier=300),
    "llava_options": partial(
        _saved,
        make=llava,
        vision_feature_layer=1,
        vision_feature_select_strategy="full",
        projector_hidden_act="silu",
        multimodal_projector_bias=False,
    ),
    "gguf_llava": partial(_gguf_llava, file_type="F16", amend=_drop_projector_type),
    "gguf_llava_layer": partial(_gguf_llava, file_type="Q8_0", amend=_name_layer_2, layer=2),
    "clip": partial(_saved, make=clip),
    "clip_with_projection": partial(_saved, make=clip, kind="CLIPVisionModelWithProjection"),
    "clip_tower": partial(_saved, make=clip, kind="CLIPVisionModel"),
    "siglip": partial(_saved, make=siglip),
    "siglip_tower": partial(_saved, make=siglip, kind="SiglipVisionModel"),
    "normalize": lambda folder: _normalized(folder, llava),
    "normalize_mean": lambda folder: _normalized(folder, llava, "--pool", "mean"),
}
