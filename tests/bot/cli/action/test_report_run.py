"""Tests the status and the comment that the action's `report` step leaves as runs are queued, start and end."""

from contextlib import nullcontext

import pytest

from bot.cli.action import artifacts
from bot.core.errors import UserError
from bot.core.formats import result_file
from bot.core.formats.result import PlannedRow, Revision, Shard
from bot.github.skip_rules import matches_path_filter
from tests.support.samples import HEAD, result, row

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
    assert "runs this fork's code on your machine" in github.comments[0]["body"]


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
    assert [
        name for name in ("src/a.py", "src/docs/b.md", "srcs", "c.md") if matches_path_filter(name, patterns)
    ] == expected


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


@pytest.mark.parametrize(
    "later", [("completed", "action_required"), ("completed", "cancelled"), ("queued", None), ("waiting", None)]
)
def test_a_later_run_that_measured_nothing_does_not_hide_the_verdict(actions, later):
    actions.upload(result(row(change=-0.2)))
    measured, other = actions.new_run("success"), actions.new_run()
    other["status"], other["conclusion"] = later
    for run in (measured, other):
        actions.announce(run)
        assert actions.status == "failure"


def test_a_run_that_is_approved_or_started_again_takes_over(actions, github):
    first = actions.new_run("action_required")
    actions.announce(waiting := dict(first))
    assert (actions.status, "approval" in github.statuses[-1]["description"]) == ("error", True)
    first.update(status="in_progress", conclusion=None)
    actions.announce(waiting)
    assert actions.status == "pending"

    actions.new_run("failure")["run_started_at"] = "2026-01-01T10:00:00Z"
    first.update(status="completed", conclusion="success", run_attempt=2, run_started_at="2026-01-01T11:00:00Z")
    actions.upload(result(row()))
    actions.announce(first)
    assert actions.status == "success"


def test_a_verdict_against_the_old_target_does_not_stand_in_for_a_cancelled_run(actions):
    actions.measured(result(row()), target="old")
    actions.announce(actions.new_run("cancelled"))
    assert actions.status == "error"


def test_each_job_is_reported_from_its_own_last_attempt(actions, project, github, monkeypatch):
    planned = PlannedRow("a", shard=1), PlannedRow("b", shard=2)
    for shard, attempt, change in ((1, 1, 0), (2, 1, 0), (2, 9, 0), (2, 10, -0.2)):
        monkeypatch.setenv("GITHUB_RUN_ATTEMPT", str(attempt))
        made = result(row(planned[shard - 1].name, change), planned=planned, shard=Shard(shard, 2))
        result_file.write(made, actions.artifacts / artifacts.artifact_name(f"cpu-{shard}") / "result.json")
    actions.announce(actions.new_run("success"))
    assert (actions.status, "1 of 2 models" in github.comments[0]["body"]) == ("failure", True)
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    assert actions.plan(project)["artifact"] == "pacebot-cpu-1-attempt-10"


def shown(github):
    return {status["context"]: status["state"] for status in github.statuses}


def second_pull(github, branch="change-7"):
    github.add_pull(8)
    github.pulls[8]["head"]["ref"], github.pulls[8]["base"]["ref"] = branch, "release"
    github.branches["release"] = github.branches["main"]
    return {"pull": 8, "target": "release", "branch": branch}


@pytest.mark.parametrize("branch", ["change-7", "backport"])
def test_two_pull_requests_of_one_commit_keep_their_own_verdicts(actions, github, branch):
    actions.measured(result(row(change=-0.2)))
    other = second_pull(github, branch)
    with pytest.raises(UserError, match="No run has reported"):
        actions.comment("/pacebot accept resnet not measured here yet", number=8)
    del github.comments[1:]
    actions.measured(result(row()), **other)
    assert [(each["on"], "OK for merge" in each["body"]) for each in github.comments] == [(7, False), (8, True)]
    assert shown(github) == {"pacebot": "failure", "pacebot #7": "failure", "pacebot #8": "success"}
    assert github.statuses[-1]["description"].startswith("#7: ")

    actions.upload(result(row(change=-0.2)))
    actions.comment("/pacebot accept resnet it is more exact")
    assert set(shown(github).values()) == {"success"}
    assert github.statuses[-2]["target_url"].endswith(f"/{github.runs[0]['id']}")


def test_a_green_verdict_does_not_stand_for_another_pull_request_that_waits_for_a_runner(actions, github):
    actions.new_run(**second_pull(github))["status"] = "queued"
    actions.measured(result(row()))
    assert shown(github) == {"pacebot": "pending", "pacebot #7": "success", "pacebot #8": "pending"}
    github.pulls[8]["state"] = "closed"
    actions.announce(github.runs[1])
    assert shown(github)["pacebot"] == "success"


@pytest.mark.parametrize(("why", "state"), [("retarget", "pending"), ("second", "pending"), ("label", "success")])
def test_a_green_commit_is_pending_as_soon_as_a_run_that_will_measure_it_is_queued(actions, github, why, state):
    actions.measured(result(row()), target="old" if why == "retarget" else "main")
    actions.upload()  # expired
    (run := actions.new_run(**(second_pull(github) if why == "second" else {})))["status"] = "queued"
    actions.trusted("report", "workflow_run", {"action": "requested", "workflow_run": run})
    assert shown(github)["pacebot"] == state
    assert "requested" in actions.triggers["workflow_run"]["types"]


def test_a_workflow_without_a_run_name_is_reported_unless_its_pull_request_is_in_doubt(actions, github):
    actions.upload(result(row()))
    (run := actions.new_run("success"))["display_title"] = "Make it faster"
    actions.announce(run)
    assert shown(github) == {"pacebot": "success"}
    second_pull(github)
    actions.announce(run)
    assert (set(shown(github).values()), "run-name" in github.statuses[-1]["description"]) == ({"error"}, True)


@pytest.mark.parametrize(("login", "wanted"), [("triager", "true"), ("maintainer", "false"), ("an-app[bot]", "false")])
def test_triage_cannot_pass_a_pull_request_with_the_label_that_skips(actions, project, github, login, wanted):
    label = {"name": "pacebot-skip"}
    added = [{"event": "labeled", "label": label, "actor": {"login": each}} for each in ("maintainer", login)]
    github.pulls[7] |= {"labels": [label], "timeline": added}
    actions.measured()
    assert (actions.plan(project)["wanted"], actions.status == "success") == (wanted, wanted == "false")
