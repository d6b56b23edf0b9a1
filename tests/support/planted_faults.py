"""Compares the bundled compiler with itself on a model that has a planted fault, as a pull request would."""

import shutil
from pathlib import Path

import onnx

from bot.core.formats.result import Result
from runners.zoo.fault_injection import node_at
from tests.support.project import ROOT, Project, rows

DEPTH = 0.5
FAULTS = {
    "with_wrong_position": "GroupQueryAttention",
    "with_wrong_scale": "MatMulNBits",
}  # and what each is planted in
_SOUND = "from compiler.adapter import SHARE_CACHE, load\n"
_FAULTY = """from pathlib import Path
from compiler import adapter
import fault_injection

SHARE_CACHE = True

def load(row):
    with fault_injection.{fault}(Path(row["model"]), {depth}) as copy:
        return adapter.load(row | dict(model=str(copy)))
"""


def compare_with_fault(project: Project, fault: str, keys: str, **options: object) -> Result:
    """Commit a sound adapter, and compare a faulty one with it, untimed. `keys` define the row."""
    shutil.copytree(ROOT / "compiler", project.root / "compiler", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "runners/zoo/fault_injection.py", project.root)  # a side imports only its own code
    project.start_with(_SOUND, tables=rows("planted", keys=keys))
    project.write({"bench.py": _FAULTY.format(fault=fault, depth=DEPTH)})
    return project.compare(pairs=0, **options)


def faulty_node(model: Path, fault: str) -> str:
    return node_at(onnx.load(model, load_external_data=False), FAULTS[fault], DEPTH).name
