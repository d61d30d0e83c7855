"""transformers' encoder behind the protocol of `fovea worker`."""

import argparse
import sys
import time
from pathlib import Path

import torch
import transformers
from PIL import Image

from support import sve

TOKEN_SIDE = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a Qwen3.5 vision tower's folder")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--max-tokens", type=int, required=True)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    device = "cuda" if options.gpu else "cpu"
    tower = transformers.Qwen3_5VisionModel.from_pretrained(options.model, dtype=options.dtype).to(device)
    # The default processor, which is the faster one.
    processor = transformers.AutoImageProcessor.from_pretrained(
        options.model, max_pixels=options.max_tokens * TOKEN_SIDE**2
    )
    print("READY", tower.config.out_hidden_size, flush=True)

    while (line := sys.stdin.readline()).startswith("ENC "):
        start = time.perf_counter()
        picture, output = line[4:].rstrip("\r\n").rsplit(" ", 1)
        inputs = processor(images=Image.open(picture), return_tensors="pt", device=device).to(device)
        grid = inputs["image_grid_thw"]
        values = tower(inputs["pixel_values"].to(tower.dtype), grid_thw=grid).pooler_output
        rows, columns = (grid[0, 1:] // tower.spatial_merge_size).tolist()
        sve.write(Path(output), values.float().cpu().numpy(), columns)
        print("OK", len(values), columns, rows, round((time.perf_counter() - start) * 1000), flush=True)


if __name__ == "__main__":
    main()
