"""Tests the caches' location, seeding and eviction."""

import os
from pathlib import Path

from runners.host import caches
from runners.host.caches import CacheSeeder, cache_root
from runners.host.eviction import evict_oldest


def test_the_cache_follows_the_environment(monkeypatch):
    for name, value in {"PACEBOT_CACHE": "/a", "XDG_CACHE_HOME": "/b", "HOME": "/c"}.items():
        monkeypatch.setenv(name, value)
    assert cache_root() == Path("/a")
    monkeypatch.delenv("PACEBOT_CACHE")
    assert cache_root() == Path("/b/pacebot")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_root() == Path("/c/.cache/pacebot")


def test_seeding_prefers_the_base_and_never_writes_to_it(tmp_path):
    base, head = tmp_path / "base", tmp_path / "head"
    for folder in (base, head):
        (folder / "tuning").mkdir(parents=True)
        (folder / "tuning/choice").write_text(folder.name)
    (base / "weights").write_bytes(bytes(caches.LINK_FROM_BYTES))

    CacheSeeder(base, head).seed()
    CacheSeeder(base, head).seed()

    assert (head / "tuning/choice").read_text() == "base"
    assert (head / "weights").samefile(base / "weights")
    assert sorted(path.name for path in head.iterdir()) == ["tuning", "weights"]
    (head / "tuning/choice").write_text("rewritten in place")
    assert (base / "tuning/choice").read_text() == "base"


def test_trimming_drops_the_oldest_first(tmp_path):
    for age, name in enumerate(["new", "middle", "old"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    evict_oldest(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["middle", "new"]


def test_a_cache_behind_a_link_is_named_by_its_real_path(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "link/cache"))
    assert cache_root() == tmp_path / "real/cache"
