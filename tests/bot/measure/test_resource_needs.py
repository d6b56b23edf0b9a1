"""Tests that a run keeps to its disk, and names a row that cannot fit before it measures any."""

import pytest

from bot.measure import loop, resource_needs
from runners.host import eviction
from runners.host.caches import cache_root
from runners.subjects import timing
from tests.support.project import adapter, rows


def zoo_rows(*names):
    return "".join(rows(name, keys=f"zoo = '{name}'\nreference = 'none'") for name in names)


def test_a_decided_rows_model_makes_room_for_the_next(project, monkeypatch):
    """The disk has room for one of the two models. Each pair needs its model, and the first row takes two stages."""
    monkeypatch.setattr("tests.support.project.pairs_wanted", lambda *_: 1)
    monkeypatch.setattr(resource_needs, "SPARE_DISK_BYTES", 0)
    monkeypatch.setattr(eviction, "free_bytes", lambda: 70 * 10**6 - eviction.evictable_bytes())
    bench = adapter(load="assert [*Path(row['model']).parents[1].glob('*/model.onnx')] == [Path(row['model'])]")
    project.start_with(bench, tables=zoo_rows("slim-mobilenet", "pytorch-examples-wlang-gru"))
    result = project.compare("HEAD", pairs=2, batch=1)
    assert [(row.head.status, len(row.pairs)) for row in result.rows] == [("ran", 2), ("ran", 2)]


@pytest.mark.parametrize(
    ("resource", "module", "reading"), [("memory", loop, "memory_capacity"), ("disk", eviction, "free_bytes")]
)
def test_a_row_that_cannot_fit_is_named_first_and_the_rest_run(project, monkeypatch, capsys, resource, module, reading):
    monkeypatch.setattr(module, reading, lambda: 7 * 10**9)
    project.commit({"compiler/adapter.py": adapter(), "pacebot.toml": rows("tiny") + zoo_rows("tinyllama")})
    result = project.compare("HEAD")
    assert (result.verdict, [(row.name, len(row.pairs)) for row in result.rows]) == (
        "error",
        [("tiny", 1), ("tinyllama", 0)],
    )
    assert f"needs over 8.80 GB of {resource}, and can have 7.00 GB" in result.failure
    assert "tinyllama cannot fit" in capsys.readouterr().err.splitlines()[0]
    assert not (cache_root() / "zoo").exists()


@pytest.mark.parametrize(("memory", "counts"), [(2**40, [4]), (4 * 10**9, [2, 2])])
def test_a_zoo_rows_first_pairs_load_at_once_as_far_as_memory_allows(project, monkeypatch, memory, counts):
    seen, time_pairs = [], timing.time_pairs
    monkeypatch.setattr(timing, "time_pairs", lambda *given: seen.append(given[1]) or time_pairs(*given))
    monkeypatch.setattr(timing, "core_count", lambda: 8)
    monkeypatch.setattr(timing, "MAX_BLOCKS", 2)
    monkeypatch.setattr(resource_needs, "available_memory", lambda: memory)
    bench = adapter() + "SHARE_CACHE = True\nCONCURRENT_LOADS = True\n"
    project.commit({"compiler/adapter.py": bench, "pacebot.toml": zoo_rows("agentmodel")})
    project.compare("HEAD", pairs=4)
    assert seen == counts
