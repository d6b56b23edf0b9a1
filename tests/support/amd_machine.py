"""Writes the sysfs files that describe AMD GPUs, in a folder that stands for the root."""

from tests.support.project import Project

MI250 = {"simd_count": 416, "simd_per_cu": 4, "gfx_target_version": 90010, "device_id": 0x740C, "unique_id": 0xAB << 56}
RX9070 = {"simd_count": 128, "simd_per_cu": 2, "gfx_target_version": 120001, "device_id": 0x7550}
VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def install(monkeypatch, root, *cards):
    """Nine CPUs come first, so that the GPUs' folders do not sort as text."""
    nodes = [{"cpu_cores_count": 8, "simd_count": 0}] * 9
    nodes += [
        card | {"drm_render_minor": 128 + number, "location_id": 0xC100 + (number << 8)}
        for number, card in enumerate(cards)
    ]
    files = {"dev/kfd": ""} | {f"dev/dri/renderD{128 + number}": "" for number in range(len(cards))}
    for number, node in enumerate(nodes):
        files[f"sys/class/kfd/kfd/topology/nodes/{number}/properties"] = "".join(f"{k} {v}\n" for k, v in node.items())
    Project(root).write(files)
    monkeypatch.setattr("runners.host.amd.ROOT", root)
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)
