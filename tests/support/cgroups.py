"""Lays out copies of the kernel's cgroup files, and has Pacebot and the compiler read those."""

from compiler import host
from runners.host import cgroups


def install(monkeypatch, folder, groups, mounts, files):
    """`groups` is /proc/self/cgroup. `mounts` gives each mount's top group by its version 1 controller, or by ""."""
    root = folder / "c group"
    escaped = str(root).replace(" ", r"\040")
    lines = [f"25 1 8:1 / {folder} rw shared:1 - ext4 /dev/sda1 rw,cpu,memory"]
    for controller, top in mounts.items():
        kind = f"cgroup cgroup rw,{controller}" if controller else "cgroup2 cgroup2 rw"
        lines.append(f"37 36 0:33 {top} {escaped}/{controller} ro,nosuid master:9 - {kind}")
    for name, text in {"../cgroup": groups, "../mountinfo": "\n".join(lines), **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "PROCESS", folder)
    monkeypatch.setattr(host, "CGROUP_ROOT", root)
    monkeypatch.setattr(host, "OWN_CGROUPS", folder / "cgroup")
    return root
