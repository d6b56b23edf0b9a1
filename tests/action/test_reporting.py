"""The trusted job, as runs start and end."""

from contextlib import nullcontext

import pytest

from bot.action import artifacts
from bot.errors import UserError
from bot.github.selection import matters
from bot.result import PlannedRow, Revision, Shard
from tests.samples import HEAD, result, row

OTHER = "e" * 40


def test_a_forks_run_is_pending_and_then_reported(actions, github):
    github.add_pull(7, source="stranger/name")
    run = actions.new_run()
    actions.announce(run)
    assert (actions.status, github.comments) == ("pending", [])

    run.update(status="completed", conclusion="success")
    actions.upload(result(row(change=-0.2)))
    actions.announce(run)
    assert (actions.status, github.statuses[-1]["sha"]) == ("failure", HEAD)
    assert github.statuses[-1]["target_url"].endswith(f"/actions/runs/{run['id']}")
    assert "not recommended to merge" in actions.summary
    assert "`/pacebot accept ROW,ROW your reason`" in github.comments[0]["body"]


def test_events_that_come_late_or_early_do_not_leave_it_pending(actions):
    run = actions.new_run()
    started, ended = dict(run), run | {"status": "completed", "conclusion": "success"}
    actions.upload(result(row()))
    actions.announce(ended)  # before the list of runs has it
    assert actions.status == "success"
    run.update(ended)
    actions.new_run("skipped")  # for some other label
    actions.announce(started)
    assert actions.status == "success"


def test_a_run_that_starts_and_is_then_skipped_changes_nothing(actions):
    actions.measured(result(row()))
    actions.announce(actions.new_run("skipped") | {"status": "in_progress", "conclusion": None})
    assert actions.status == "success"


def test_a_failed_job_is_not_hidden_by_the_others_results_nor_by_accept(actions):
    actions.upload(result(row(change=-0.2)))
    actions.announce(actions.new_run("failure"))
    actions.comment("/pacebot accept resnet fine")
    assert actions.status == "error"


def test_a_run_that_a_newer_one_cancelled_does_not_speak_for_it(actions):
    cancelled, _ = actions.new_run("cancelled"), actions.new_run()
    actions.announce(cancelled)
    assert actions.status == "pending"


@pytest.mark.parametrize(
    ("conclusion", "words"),
    [("cancelled", "was cancelled"), ("failure", "failed"), ("timed_out", "time limit"), ("success", "no result")],
)
def test_a_run_without_a_result_says_what_happened_in_place_of_the_last_report(actions, github, conclusion, words):
    actions.measured(result(row()))
    github.add_pull(7, head=OTHER)
    actions.upload()
    actions.announce(actions.new_run(conclusion, OTHER))
    (comment,) = github.comments
    assert (actions.status, words in github.statuses[-1]["description"]) == ("error", True)
    assert (words in comment["body"], "OK for merge" in comment["body"]) == (True, False)


def test_a_run_that_a_push_overtook_closes_its_own_status_only(actions, github):
    github.add_pull(7, head=OTHER)
    actions.measured(result(row()))
    assert ([(status["sha"], status["state"]) for status in github.statuses], github.comments) == (
        [(HEAD, "error")],
        [],
    )


def test_shards_and_targets_merge_and_a_lost_shard_is_never_green(actions, github):
    planned = PlannedRow("a", shard=1), PlannedRow("b", shard=2)
    first, second = (result(row(each.name), planned=planned, shard=Shard(each.shard, 2)) for each in planned)
    actions.measured(first, second, result(row("a", target="cuda")))
    assert (actions.status, "3 models" in github.comments[0]["body"]) == ("success", True)
    actions.measured(first)
    assert (actions.status, "shard 2/2" in github.comments[0]["body"]) == ("error", True)


@pytest.mark.parametrize("fault", ["another commit", "not a result", "too large"])
def test_an_artifact_that_cannot_be_trusted_gives_an_error_status(actions, github, monkeypatch, fault):
    actions.upload(result(row(), head=Revision(OTHER if fault == "another commit" else HEAD)))
    if fault == "not a result":
        (actions.artifacts / "pacebot-0/result.json").write_text('{"format": 1, "kind": "@everyone 🔥"}')
    monkeypatch.setattr(artifacts, "MAX_TOTAL_BYTES", 100 if fault == "too large" else 10**6)
    with pytest.raises(UserError):
        actions.announce(actions.new_run("success"))
    assert ([(status["sha"], status["state"]) for status in github.statuses], github.comments) == (
        [(HEAD, "error")],
        [],
    )


@pytest.mark.parametrize(("name", "fetch", "state"), [("pacebot-cpu-2", "false", "error"), ("logs", "true", "success")])
def test_oversized_artifacts_are_refused_before_they_are_downloaded(actions, github, name, fetch, state):
    small = [{"name": "pacebot-cpu-1", "size_in_bytes": 1}] * 100
    run = actions.new_run("success")
    run["artifacts"] = [*small, {"name": name, "size_in_bytes": artifacts.MAX_TOTAL_BYTES}]
    assert actions.step("receive", "report", "workflow_run", {"workflow_run": run})["fetch"] == fetch
    actions.upload(result(row()))
    with pytest.raises(UserError, match="256 MiB") if state == "error" else nullcontext():
        actions.announce(run)
    assert actions.status == state


def test_a_change_to_the_workflows_is_pointed_out(actions, github):
    github.pulls[7]["files"] += [{"filename": "x.yml", "previous_filename": ".github/workflows/pacebot.yml"}]
    actions.measured(result(row()))
    assert "changes the workflows" in github.comments[0]["body"]


@pytest.mark.parametrize(
    ("settings", "labels", "words"),
    [
        ("", ["Pacebot-Skip", "pacebot-run"], "pacebot-skip"),
        ("opt_in = true", [], "add the label pacebot-run"),
        ("opt_in = true", ["pacebot-run"], None),
        ('paths = ["models"]', [], "none of the paths"),
        ('paths = ["models"]', ["pacebot-run"], None),
        ('paths = ["src/"]', [], None),
    ],
)
def test_both_jobs_agree_on_what_is_skipped_and_a_status_still_comes(actions, project, github, settings, labels, words):
    github.files["main", "pacebot.toml"] = f"[github]\n{settings}"
    github.pulls[7]["labels"] = [{"name": label} for label in labels]
    planned = actions.plan(project)
    actions.measured()
    assert (planned["wanted"], actions.status) == (("false", "success") if words else ("true", "error"))
    assert (words or "no result") in github.statuses[-1]["description"]
    assert github.comments == []


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["src"], ["src/a.py", "src/docs/b.md"]),
        (["./src/**/*.py"], ["src/a.py"]),
        ([" src\\docs\\"], ["src/docs/b.md"]),
        (["./", "!src"], ["srcs", "c.md"]),
        (["!*.md"], ["src/a.py", "srcs"]),
        (["src", "!src/docs"], ["src/a.py"]),
    ],
)
def test_paths(patterns, expected):
    assert [name for name in ("src/a.py", "src/docs/b.md", "srcs", "c.md") if matters(name, patterns)] == expected


def test_the_merge_queue_gets_a_status_and_honours_what_was_accepted(actions, github):
    actions.measured(result(row(change=-0.2)))
    actions.comment("/pacebot accept resnet it is more exact")
    before, queue = [comment["body"] for comment in github.comments], f"gh-readonly-queue/main/pr-7-{'a' * 40}"
    for change, state in ((-0.2, "success"), (-0.4, "failure")):
        actions.measured(
            result(row(change=change), head=Revision(OTHER)), commit=OTHER, event="merge_group", branch=queue
        )
        assert (github.statuses[-1]["sha"], actions.status) == (OTHER, state)
    assert [comment["body"] for comment in github.comments] == before
