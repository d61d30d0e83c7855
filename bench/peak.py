"""fovea's rate on the CPU beside the arithmetic limit of the instructions that it used."""

import json
import subprocess
from pathlib import Path


def _limits(build: Path, threads: int) -> dict[str, float]:
    listing = subprocess.check_output([build / "bench" / "peak", str(threads)], text=True)
    return {kernels: float(rate) for kernels, rate in (line.split("\t") for line in listing.splitlines())}


def shares(build: Path, model: Path, threads: int, flags: list[str], token_counts: list[int]) -> str:
    """The limits are measured on both sides of each picture, since a shared machine's speed drifts."""
    lines = []
    for tokens in token_counts:
        command = [str(build / "fovea"), "bench", "-m", str(model), "--json", "--runs", "1", *flags]
        command += ["--device", "cpu", "--threads", str(threads), "--tokens", str(tokens)]
        before = _limits(build, threads)
        case = json.loads(subprocess.check_output(command))["cases"][0]
        limits = {kernels: (before[kernels] + rate) / 2 for kernels, rate in _limits(build, threads).items()}
        rate = case["stages"]["tower"]["gflops"]
        own = case["kernels"].split()[0]
        parts = [
            f"{rate / limit:.0%} of {name} ({limit:.0f})"
            for name, limit in limits.items()
            if name.split()[0] == own
        ]
        lines.append(
            f"At {tokens} tokens the {case['kernels']} kernels reach {rate:.0f} GFLOP/s: {', '.join(parts)}."
        )
    return "\n".join(lines)
