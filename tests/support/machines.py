"""Fixture trees of /sys and /proc, laid out as Linux does."""

from collections.abc import Mapping, Sequence
from pathlib import Path

MIB = 1 << 20
SELF = 500
VGA, THREE_D, OTHER_DISPLAY, ACCELERATOR = "0x030000", "0x030200", "0x038000", "0x120000"
KERNEL_THREAD = 0x00208040


def write(folder: Path, files: Mapping[str, object]) -> None:
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def fdinfo(driver: str, address: str, client: int, keys: Mapping[str, str]) -> str:
    head = {"pos": "0", "flags": "02100002", "mnt_id": "26", "ino": "1071", "drm-driver": driver}
    lines = head | {"drm-client-id": str(client), "drm-pdev": address} | dict(keys)
    return "".join(f"{key}:\t{value}\n" for key, value in lines.items())


def amdgpu(address: str, client: int, vram: int, resident: int | None = None, gtt: int = 2) -> str:
    """A client as Linux 6.12 prints it. Sizes are in MiB."""
    resident = vram if resident is None else resident
    sizes = {
        "drm-memory-vram": resident,
        "drm-memory-gtt": gtt + vram - resident,
        "drm-memory-cpu": 0,
        "amd-memory-visible-vram": resident,
        "amd-evicted-vram": vram - resident,
        "amd-requested-vram": vram,
        "amd-requested-visible-vram": vram,
        "amd-requested-gtt": gtt,
        "drm-shared-vram": 0,
    }
    keys = {key: f"{mib * 1024} KiB" for key, mib in sizes.items()}
    return fdinfo("amdgpu", address, client, keys | {"drm-engine-gfx": "91234567890 ns"})


class Machine:
    """Starts with no card, and with two processes: the first, and the one that looks."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cards = 0
        self.process(1, "systemd")
        link(self.process(SELF, "looker") / "ns/pid", "pid:[4026531836]")
        link(root / "proc/self", str(SELF))
        write(root / "proc", {"meminfo": "MemTotal: 1 kB"})

    def card(
        self,
        address: str,
        driver: str | None = "amdgpu",
        connectors: Mapping[str, str] | None = None,
        kind: str = VGA,
        drm: bool = True,
    ) -> Path:
        """Card numbers fall while render nodes rise from renderD128, so that neither gives the other."""
        place = f"devices/pci0000:00/0000:00:01.1/{address}"
        folder = self.root / "sys" / place
        write(folder, {"class": kind, "power/runtime_status": "active"})
        link(self.root / "sys/bus/pci/devices" / address, f"../../../{place}")
        if driver:
            (self.root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            link(folder / "driver", f"../../../../bus/pci/drivers/{driver}")
        if drm:
            name, render = f"card{99 - self.cards}", f"renderD{128 + self.cards}"
            write(folder / "drm", {f"{name}/dev": "226:1", f"{render}/dev": "226:128"})
            link(folder / "drm" / name / "device", f"../../../{address}")
            link(self.root / "sys/class/drm" / name, f"../../{place}/drm/{name}")
            for connector, status in (connectors or {}).items():
                write(
                    folder / "drm" / name / f"{name}-{connector}", {"status": status, "enabled": "disabled"}
                )
            self.cards += 1
        return folder

    def process(
        self, pid: int, name: str, clients: Sequence[str] = (), state: str = "S", flags: int = 0x400100
    ) -> Path:
        """`clients` are the fdinfo texts of its descriptors from 3 on."""
        folder = self.root / f"proc/{pid}"
        stat = f"{pid} ({name[:15]}) {state} 1 {pid} {pid} 0 -1 {flags} 120 0 0 0"
        write(folder, {"comm": name[:15], "stat": stat, "fdinfo/0": "pos:\t0"})
        link(folder / "fd/0", "/dev/null")
        for number, text in enumerate(clients, 3):
            link(folder / f"fd/{number}", "/dev/dri/renderD128")
            (folder / f"fdinfo/{number}").write_text(text)
        return folder

    def hidden_process(self, pid: int, name: str, state: str = "S", flags: int = 0x400100) -> None:
        """Root ignores permissions, so a plain file stands for the folder that cannot be listed."""
        descriptors = self.process(pid, name, state=state, flags=flags) / "fd"
        (descriptors / "0").unlink()
        descriptors.rmdir()
        descriptors.touch()

    def kfd_node(self, node: int, gpu_id: int, location: int, domain: int = 0) -> Path:
        folder = self.root / f"sys/devices/virtual/kfd/kfd/topology/nodes/{node}"
        properties = f"simd_count 192\nlocation_id {location}\ndomain {domain}\ndrm_render_minor 128"
        write(folder, {"gpu_id": gpu_id, "properties": properties})
        link(self.root / "sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd")
        return folder

    def kfd_process(self, pid: int, mib_by_gpu_id: Mapping[int, int]) -> None:
        files = {f"vram_{gpu_id}": mib * MIB for gpu_id, mib in mib_by_gpu_id.items()}
        write(self.root / f"sys/devices/virtual/kfd/kfd/proc/{pid}", files)
