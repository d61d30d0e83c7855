"""What matters on small cards: arithmetic without matrices, a small budget, idle release and tuning."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import time
from math import inf, nan
from pathlib import Path
from statistics import median

import inputs
import timing
from compare import absolute
from support import mtmd

RUNS = 11
SIZES = (300, 768)
IDLE_SECONDS = 1
PAUSES = 5
THOROUGH_SECONDS = 300
NO_MATRICES = ["GGML_VK_DISABLE_COOPMAT=1", "GGML_VK_DISABLE_COOPMAT2=1"]
TIER_1 = ["--backend", "vulkan", "--vulkan-tier", "1"]
# fovea's flags and llama.cpp's variables, with which any card stands in for a lesser one.
LESSER_CARDS = {
    "no matrices": ([*TIER_1, "--vulkan-float16", "on"], NO_MATRICES),
    "no matrices, no float16, int8": (
        [*TIER_1, "--vulkan-float16", "off", "--precision", "int8"],
        [*NO_MATRICES, "GGML_VK_DISABLE_F16=1"],
    ),
}


def driver_mib() -> float:
    """All that is in use on the first NVIDIA card, or NaN."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query).split()[0]) if shutil.which(query[0]) else nan


def slowest_choices(log: str) -> str:
    """For each tile in the log of a search, the candidate whose best trial was the slowest."""
    best: dict[str, float] = {}
    for milliseconds, choices in re.findall(r"([\d.]+) ms with (.*=.*)", log):
        if re.search("(kernels|sums)=", choices):  # other arithmetic offers other tiles
            continue
        for choice in choices.split(";"):
            best[choice] = min(float(milliseconds), best.get(choice, inf))
    slowest = {choice.split("=")[0]: choice for choice in sorted(best, key=best.__getitem__)}
    return ";".join(slowest.values())


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.model = str(inputs.gguf_file(options.cache, options.tower, "BF16"))
        # The user's own tunings are neither read nor replaced.
        self.fovea = ["env", f"XDG_CACHE_HOME={scratch}", str(options.build / "fovea")]

    def worker(self, *flags: str) -> list[str]:
        return [*self.fovea, "worker", "--gpu", "--mmproj", self.model, "--max-tokens", "1024", *flags]

    def steady(self, worker: timing.Worker, tokens: int) -> float:
        picture = inputs.picture(self.options.cache, tokens)
        return 1000 * median([worker.encode(picture) for _ in range(1 + self.options.runs)][1:])

    def report(self, label: str, command: list[str]) -> None:
        with timing.started(command) as worker:
            times = (f"{self.steady(worker, tokens):.1f} ms at {tokens} tokens" for tokens in SIZES)
            print(f"{label}: {', '.join(times)}", flush=True)

    def tune(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [*self.fovea, "tune", "-m", self.model, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def arithmetic(self) -> None:
        for card, (flags, variables) in LESSER_CARDS.items():
            self.report(f"fovea, {card}", self.worker(*flags))
            if self.options.llama_prefix:
                llama = ["env", *variables, str(mtmd.build_worker(self.options.llama_prefix, self.scratch))]
                llama += ["--mmproj", str(inputs.gguf_file(self.options.cache, self.options.tower, "F16"))]
                llama += ["--model", str(inputs.text_model(self.options.cache, self.options.tower)), "--gpu"]
                for flash in ("on", "off"):
                    self.report(
                        f"llama.cpp, {card}, flash attention {flash}", [*llama, "--flash-attn", flash]
                    )

    def budget(self) -> None:
        for backend in self.options.backends:
            rows, unused = set(), driver_mib()
            for flags in ([], ["--vram-budget", "256"], ["--vram-budget", "128"]):
                with timing.started(self.worker("--backend", backend, *flags)) as worker:
                    taken = (
                        f"{self.steady(worker, 1024):.1f} ms, {driver_mib() - unused:.0f} MiB by nvidia-smi"
                    )
                    rows.add(worker.rows().tobytes())
                print(f"{backend}, 1024 tokens, {' '.join(flags) or 'resident'}: {taken}", flush=True)
            print(f"  the bytes are {'the same' if len(rows) == 1 else 'DIFFERENT'}")

    def idle(self) -> None:
        picture = inputs.picture(self.options.cache, SIZES[0])
        for backend in self.options.backends:
            rows, held, times, unused = set(), [], [], driver_mib()
            with timing.started(
                self.worker("--backend", backend, "--idle-release", str(IDLE_SECONDS))
            ) as worker:
                for _ in range(PAUSES):
                    time.sleep(2 * IDLE_SECONDS)
                    held.append(driver_mib() - unused)
                    times.append(worker.encode(picture))
                    rows.add(worker.rows().tobytes())
            print(
                f"{backend}, idle: at most {max(held):.0f} MiB by nvidia-smi; the next picture takes "
                f"{median(times):.2f} s, at most {max(times):.2f}; "
                f"the bytes are {'the same' if len(rows) == 1 else 'DIFFERENT'}",
                flush=True,
            )

    def tuning(self) -> None:
        cards = {
            card: flags for card, (flags, _) in LESSER_CARDS.items() if "vulkan" in self.options.backends
        }
        if "cuda" in self.options.backends:
            cards["CUDA tier 2"] = ["--backend", "cuda", "--cuda-tier", "2"]
        for card, flags in cards.items():
            self.report(f"fovea, {card}", self.worker(*flags))
            thorough = self.tune(*flags, "-v", "--seconds", str(self.options.seconds))
            print(thorough.stdout, end="")
            self.report(f"fovea, {card}, tuned", self.worker(*flags))
            start = slowest_choices(thorough.stderr)
            print(f"From {start}:\n{self.tune(*flags, '--start', start).stdout}", end="")
            self.report(f"fovea, {card}, tuned from there", self.worker(*flags))
            self.tune(*flags, "--forget")


def main() -> None:
    parts = ["arithmetic", "budget", "idle", "tuning"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--backends", nargs="+", choices=["vulkan", "cuda"], default=["vulkan", "cuda"])
    add("--tower", default="reference", choices=inputs.TOWERS)
    add("--runs", type=int, default=RUNS, help="for each picture; the median counts")
    add(
        "--seconds",
        type=int,
        default=THOROUGH_SECONDS,
        help="for the search that finds the best known tuning",
    )
    add("--llama-prefix", type=absolute, help="a build of llama.cpp with Vulkan alone")
    add("--build", type=absolute, default=os.environ.get("FOVEA_BUILD", "build"))
    add("--cache", type=absolute, default=mtmd.CACHE / "bench", help="for models and pictures")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for part in options.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
