"""Checks the device choice on a real NVIDIA card. For some seconds it takes nearly all of its memory."""

import ctypes
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import inputs

MIB = 1 << 20


def nvidia_smi(*fields: str) -> list[str]:
    query = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).splitlines()[0].split(", ")


def check(holds: bool, what: str) -> None:
    print("ok    " if holds else "FAILED", what, flush=True)
    if not holds:
        raise SystemExit(1)


@contextmanager
def card_filled(left_mib: int) -> Iterator[None]:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, memory = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    failed = (
        cuda.cuInit(0)
        or cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0)
        or cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(free.value - left_mib * MIB))
    )
    check(not failed, f"another process holds all but {left_mib} MiB")
    try:
        yield
    finally:
        cuda.cuCtxDestroy_v2(context)


class Machine:
    def __init__(self, build: Path, cache: Path) -> None:
        self.fovea = build / "fovea"
        self.model = inputs.gguf_file(cache, "reference", "BF16")
        self.picture = inputs.picture(cache, 768)

    def devices(self) -> Any:
        subprocess.run([self.fovea, "devices", "-m", self.model], check=True)
        return json.loads(subprocess.check_output([self.fovea, "devices", "-m", self.model, "--json"]))

    def encode(self, *flags: str, **variables: str) -> tuple[bytes, str]:
        with tempfile.TemporaryDirectory() as folder:
            rows = Path(folder, "rows.npy")
            command = [
                str(word) for word in (self.fovea, "encode", "-m", self.model, self.picture, "-o", rows)
            ]
            done = subprocess.run(
                [*command, *flags], env=os.environ | variables, capture_output=True, text=True
            )
            check(done.returncode == 0, f"encode {' '.join(flags)} {variables or ''} {done.stderr.strip()}")
            return rows.read_bytes(), done.stderr


def main() -> None:
    build, cache = inputs.parse_folders(__doc__)
    machine = Machine(build, cache)

    name, address, uuid, free = nvidia_smi("name", "pci.bus_id", "uuid", "memory.free")
    entries = [entry for entry in machine.devices()["entries"] if entry["pci"] == address[4:].lower()]
    check(bool(entries), f"{address} is listed")
    for entry in entries:
        heap = entry["heaps"][0]
        listed = heap["budget_mib"] - heap["usage_mib"]
        same = (entry["description"], entry["uuid"]) == (name, uuid[4:].replace("-", ""))
        check(same and abs(listed - int(free)) < 512, f"{entry['api']}: {listed} MiB free, nvidia-smi {free}")

    rows = machine.encode()[0]
    for device in (address, name, uuid):
        check(machine.encode("--device", device)[0] == rows, "the same bytes")
    check(machine.encode("--device", address, CUDA_VISIBLE_DEVICES="")[0] == rows, "the same bytes")
    with card_filled(1000):
        listing = machine.devices()
        engine = listing["entries"][listing["choice"]["entry"]]["engine"]
        check(listing["choice"]["mode"] == "streamed", f"the choice is to stream; engine: {engine}")
        streamed, said = machine.encode()
        check("streaming weights" in said and streamed == rows, "it says so, and gives the same bytes")


if __name__ == "__main__":
    main()
