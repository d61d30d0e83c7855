"""The keys and tensor names that llama.cpp's converter gives a tower of the CLIP or SigLIP kind."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf

from support import mmproj

RENAMES = [
    (r"embeddings\.patch_embedding", "v.patch_embd"),
    (r"embeddings\.position_embedding", "v.position_embd"),
    (r"embeddings\.class_embedding", "v.class_embd"),
    (r"pre_layrnorm", "v.pre_ln"),
    (r"post_layernorm", "v.post_ln"),
    (r"encoder\.layers", "v.blk"),
    (r"layer_norm(\d)", r"ln\1"),
    (r"self_attn\.(\w+)_proj", r"attn_\1"),
]


def tensors(tower: Any, *, exchanged: bool = False) -> Iterator[tuple[str, Any]]:
    """`exchanged` gives the feed-forward names of the old converters."""
    first, second = ("ffn_down", "ffn_up") if exchanged else ("ffn_up", "ffn_down")
    for name, parameter in tower.named_parameters():
        renamed = name
        for pattern, replacement in [*RENAMES, (r"mlp\.fc1", first), (r"mlp\.fc2", second)]:
            renamed = re.sub(pattern, replacement, renamed)
        yield renamed, parameter


def begin(path: Path, projector: str, config: Any, processor: Any, file_type: str) -> Any:
    """A writer with the keys that all such towers have."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_file_type(mmproj.FILE_TYPES[file_type])
    writer.add_string("clip.projector_type", projector)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", config.hidden_act != "quick_gelu")
    for key, value in {
        "image_size": config.image_size,
        "patch_size": config.patch_size,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
    }.items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", config.layer_norm_eps)
    writer.add_array("clip.vision.image_mean", list(processor.image_mean))
    writer.add_array("clip.vision.image_std", list(processor.image_std))
    return writer
