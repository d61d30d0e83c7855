"""Seeded towers, built and saved by transformers.

transformers' own initialisation hides faults: biases are zero, norm weights are one and attention is flat.
Here every parameter matters, and every layer keeps its values near one unless a tower asks otherwise.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

QUERY_KEY_GAIN = 1.4  # logits spread by its square, so a few keys take most of the attention
OUTLIER_CHANNELS = [3, 17]
QWEN_MIN_PIXELS = 65536
QWEN_MAX_PIXELS = 16777216

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class QwenTower:
    """With deepstack heads it is Qwen3-VL's tower, without them Qwen3.5's."""

    heads: int = 2
    head_size: int = 32
    feed_forward: int = 112
    output: int = 48
    blocks: int = 2
    deepstack: tuple[int, ...] = ()
    gain: float = 1  # scales the residual and the feed-forward's hidden values
    outlier: float = 0  # two channels of the residual hold this much after the first block
    rise: float = 0  # the first block's scores grow by about this much from the top rows to the bottom ones

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def row_width(self) -> int:
        return self.output * (1 + len(self.deepstack))


TINY = QwenTower(deepstack=(0,))


def _seeded_parameter(name: str, shape: tuple[int, ...], generator: Any) -> Any:
    noise = torch.randn(shape, generator=generator)
    if name.endswith(".bias"):
        return noise.mul_(0.1)
    if name.endswith("lambda1"):
        return noise.mul_(0.2).add_(0.6)
    if len(shape) == 1:
        return noise.mul_(0.2).add_(1)
    if re.search("pos_embed|position_embedding|_token$", name):
        return noise.mul_(0.5)
    noise /= math.sqrt(math.prod(shape[1:]))
    if re.search(r"\.(query|key|q_proj|k_proj)\.", name):
        noise *= QUERY_KEY_GAIN
    if ".qkv." in name:
        noise[: shape[0] // 3 * 2] *= QUERY_KEY_GAIN
    return noise


def seeded(model: Any) -> Any:
    generator = torch.Generator().manual_seed(1)
    model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.copy_(_seeded_parameter(name, tuple(parameter.shape), generator))
    return model.eval()


def _amplify(model: Any, gain: float) -> None:
    """Scales all that writes to the residual. The norms undo it, so the rows stay well conditioned."""
    for name, parameter in model.named_parameters():
        if re.search(r"_embed\.|attn\.proj|mlp\.linear_fc1|mlp\.linear_fc2\.bias", name):
            parameter *= gain


def _add_outliers(model: Any, size: float) -> None:
    """As in trained towers, later norms mute the huge channels and lift the others back to about one."""
    width = model.config.hidden_size
    model.blocks[0].mlp.linear_fc2.bias[OUTLIER_CHANNELS] = torch.tensor([1.0, -1.0]) * size
    for name, parameter in model.named_parameters():
        if re.search(r"norm\d?\.weight", name) and not name.startswith("blocks.0."):
            weights = parameter.view(-1, width)
            weights *= size * math.sqrt(2 / width) / 2
            weights[:, OUTLIER_CHANNELS] = 0.1


def _add_rising_scores(model: Any, rise: float) -> None:
    """Channel 0 climbs down the picture, and keys show it where every query looks and rotary turns least."""
    config = model.config
    width, size = config.hidden_size, config.hidden_size // config.num_heads
    model.pos_embed.weight[:, 0] = torch.linspace(-6, 6, config.num_position_embeddings)
    projection = model.blocks[0].attn.qkv
    for query in range(size - 1, width, size):
        projection.weight[[query, width + query]] = 0
        projection.bias[query] = math.sqrt(size) * 2
        projection.weight[width + query, 0] = rise / 20


def _vision_settings(tower: QwenTower) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "depth": tower.blocks,
        "hidden_size": tower.width,
        "intermediate_size": tower.feed_forward,
        "num_heads": tower.heads,
        "out_hidden_size": tower.output,
    }
    if tower.deepstack:
        settings["deepstack_visual_indexes"] = list(tower.deepstack)
    return settings


def qwen_tower(tower: QwenTower) -> Any:
    settings = _vision_settings(tower)
    if tower.deepstack:
        model = transformers.Qwen3VLVisionModel(transformers.Qwen3VLVisionConfig(**settings))
    else:
        model = transformers.Qwen3_5VisionModel(transformers.Qwen3_5VisionConfig(**settings))
    _amplify(seeded(model), tower.gain)
    if tower.outlier:
        _add_outliers(model, tower.outlier)
    if tower.rise:
        _add_rising_scores(model, tower.rise)
    return model


def whole_qwen3_vl(tower: QwenTower) -> Any:
    """The tower, at `.model.visual`, beside a language model."""
    text = {
        "vocab_size": 64,
        "hidden_size": tower.output,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
    }
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=_vision_settings(tower))
    return seeded(transformers.Qwen3VLForConditionalGeneration(config))


def qwen_processor(min_pixels: int = QWEN_MIN_PIXELS, max_pixels: int = QWEN_MAX_PIXELS) -> Any:
    return transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": min_pixels, "longest_edge": max_pixels},
        patch_size=16,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )


def vit(*, classifier: bool = False) -> Any:
    """A 6x6 grid and a class token, 80 wide. With `classifier` the tower is at `.vit`."""
    config = transformers.ViTConfig(
        hidden_size=80, num_hidden_layers=2, num_attention_heads=4, intermediate_size=136, image_size=96
    )
    return seeded((transformers.ViTForImageClassification if classifier else transformers.ViTModel)(config))


def vit_processor() -> Any:
    return transformers.ViTImageProcessorPil(size={"height": 96, "width": 96})


def dinov2(*, swiglu: bool = False) -> Any:
    """Its position table is 11x11, so the processor's 7x7 grid has to resample it."""
    config = transformers.Dinov2Config(
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        mlp_ratio=3,
        image_size=154,
        patch_size=14,
        use_swiglu_ffn=swiglu,
    )
    return seeded(transformers.Dinov2Model(config))


def dinov2_processor() -> Any:
    return transformers.BitImageProcessorPil(
        size={"shortest_edge": 112},
        crop_size={"height": 98, "width": 98},
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )


def save(model: Any, processor: Any, folder: Path, *, sharded: bool = False) -> Path:
    model.save_pretrained(folder, max_shard_size="200KB" if sharded else "50GB")
    processor.save_pretrained(folder)
    return folder
