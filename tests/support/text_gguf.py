"""A seeded language model of one block. llama.cpp loads no tower without a text model of the same width."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from support import mmproj
from support.checkpoints import QwenTower

HEAD_SIZE = 32
FEED_FORWARD = 64
CONTROL_TOKENS = ["<unk>", "<s>", "</s>", "<|vision_start|>", "<|vision_end|>"]
TOKENS = CONTROL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]


def _add_keys(writer: Any, tower: QwenTower) -> None:
    writer.add_context_length(8192)
    writer.add_embedding_length(tower.output)
    writer.add_block_count(1)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_sections([6, 5, 5, 0])
    writer.add_num_deepstack_layers(len(tower.deepstack))
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_types([gguf.TokenType.CONTROL] * len(CONTROL_TOKENS) + [gguf.TokenType.BYTE] * 256)


def write(tower: QwenTower, path: Path) -> Path:
    width = tower.output
    shapes = {
        "token_embd": (len(TOKENS), width),
        "output_norm": (width,),
        "blk.0.attn_norm": (width,),
        "blk.0.attn_q": (HEAD_SIZE, width),
        "blk.0.attn_k": (HEAD_SIZE, width),
        "blk.0.attn_v": (HEAD_SIZE, width),
        "blk.0.attn_q_norm": (HEAD_SIZE,),
        "blk.0.attn_k_norm": (HEAD_SIZE,),
        "blk.0.attn_output": (width, HEAD_SIZE),
        "blk.0.ffn_norm": (width,),
        "blk.0.ffn_gate": (FEED_FORWARD, width),
        "blk.0.ffn_up": (FEED_FORWARD, width),
        "blk.0.ffn_down": (width, FEED_FORWARD),
    }
    writer = gguf.GGUFWriter(path, "qwen3vl")
    _add_keys(writer, tower)
    generator = np.random.default_rng(1)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", generator.normal(0, shape[-1] ** -0.5, shape).astype(np.float32))
    mmproj.finish(writer)
    return path
