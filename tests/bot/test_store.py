import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from bot import store
from bot.result import Revision
from tests.samples import HEAD, result, row


def test_results_come_back_oldest_first_and_once(tmp_path):
    early = result(row(), time=datetime(2020, 1, 1, tzinfo=UTC))
    late = result(row(), head=Revision("0" * 40))
    paths = [store.save(made, tmp_path) for made in (late, early, early)]
    assert paths[1].parent == tmp_path / "results" / HEAD[:2] / HEAD
    assert store.load(tmp_path) == store.Contents((early, late), ())
    assert store.load(tmp_path, HEAD).results == (early,)


def test_git_sees_nothing_of_the_store_and_still_sees_the_users_files(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    store.save(result(row()), tmp_path / store.DEFAULT_FOLDER)
    store.save(result(row()), tmp_path / "notes")
    (tmp_path / "notes" / "mine.txt").touch()
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=tmp_path, text=True)
    assert status == "?? notes/mine.txt\n"


def test_twelve_writers_of_one_commit_and_second_are_all_kept(tmp_path):
    results = [result(row(f"row{number:02}")) for number in range(12)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda made: store.save(made, tmp_path / "store"), results))
    assert sorted(store.load(tmp_path / "store").results, key=lambda made: made.rows[0].name) == results


def test_a_damaged_file_is_named_and_skipped(tmp_path):
    store.save(result(row("a")), tmp_path)
    damaged = store.save(result(row("b")), tmp_path)
    damaged.write_bytes(damaged.read_bytes()[:100])
    contents = store.load(tmp_path)
    assert [made.rows[0].name for made in contents.results] == ["a"]
    assert [str(damaged) in message for message in contents.damaged] == [True]


def test_ctrl_c_while_writing_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    kept = store.save(result(row("a")), tmp_path)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.save(result(row("b")), tmp_path)
    assert list(kept.parent.iterdir()) == [kept]
