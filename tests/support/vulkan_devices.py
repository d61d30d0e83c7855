"""Prints Vulkan's devices as JSON. It asks the loader itself, so that fovea is not its own witness."""

import ctypes
import json
import struct
from pathlib import Path
from typing import Any

INSTANCE_CREATE_INFO = 1
FEATURES_2 = 1000059000
COOPERATIVE_MATRIX_FEATURES = 1000506000
VERSION_1_3 = 1 << 22 | 3 << 12
DEVICE_TYPES = ["other", "integrated", "discrete", "virtual", "software"]


def _structure(layout: str, *values: int) -> ctypes.Array[ctypes.c_char]:
    """The first members of a structure, and zeros enough for any other."""
    return ctypes.create_string_buffer(struct.pack(layout, *values), 4096)


def _describe(loader: ctypes.CDLL, device: ctypes.c_void_p) -> dict[str, Any]:
    properties = _structure("")
    loader.vkGetPhysicalDeviceProperties(device, properties)
    vendor, kind, name = struct.unpack_from("8xI4xI256s", properties)
    matrices = _structure("I", COOPERATIVE_MATRIX_FEATURES)
    loader.vkGetPhysicalDeviceFeatures2(device, _structure("IP", FEATURES_2, ctypes.addressof(matrices)))
    return {
        "name": name.partition(b"\0")[0].decode(),
        "vendor": vendor,
        "kind": DEVICE_TYPES[kind],
        "matrices": bool(struct.unpack_from("IPI", matrices)[2]),
    }


def _survey() -> dict[str, Any]:
    loader = ctypes.CDLL("libvulkan.so.1")
    mapped = Path("/proc/self/maps").read_text().splitlines()
    path = next(line[line.index("/") :] for line in mapped if "/libvulkan.so" in line)
    application = _structure("IPPIPII", 0, 0, 0, 0, 0, 0, VERSION_1_3)
    create = _structure("IPIP", INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application))
    instance, handles, count = ctypes.c_void_p(), (ctypes.c_void_p * 64)(), ctypes.c_uint32(64)
    if loader.vkCreateInstance(create, None, ctypes.byref(instance)) != 0:
        return {"loader": path, "devices": []}
    loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    devices = [_describe(loader, ctypes.c_void_p(handle)) for handle in handles[: count.value] if handle]
    loader.vkDestroyInstance(instance, None)
    return {"loader": path, "devices": devices}


if __name__ == "__main__":
    print(json.dumps(_survey()))
