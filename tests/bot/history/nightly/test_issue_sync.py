"""Tests tracking issues against the fake GitHub."""

from datetime import timedelta

import cmarkgfm
import pytest

from bot.core.errors import UserError
from bot.core.formats.result import Gate
from bot.github.client import Client, Credentials
from bot.github.records import ACCEPTANCE_RECORD
from bot.github.repository import GitHubRepository
from bot.github.status_context import StatusContext
from bot.history.nightly.issue_sync import update_issues
from bot.judge.acceptance import Acceptance, AcceptedRow
from tests.bot.cli.action.steps import actions  # noqa: F401
from tests.support.fake_github import ACTIONS, github  # noqa: F401
from tests.support.nights import BROKEN, WRONG, World, but, exact, steps
from tests.support.project import project  # noqa: F401
from tests.support.samples import result, row

# ruff: noqa: F811


@pytest.fixture
def tracked(tmp_path, github):
    """Makes a world whose `tell(N)` is the night at commit N, and then the job that updates the issues."""

    def make(count, rows, **how):
        world = World(tmp_path / "world", count, rows, **how)
        github.branches["main"] += world.commits

        def tell(place, **options):
            world.night(place, **options)
            github.permissions = {"contents": "read", "issues": "write", "pull-requests": "read"}
            github.today = world.now + timedelta(minutes=1)
            update_issues(world.store, github.pull().repository, StatusContext(has_commands=True))
            return [issue["state"] for issue in github.issues]

        world.tell = tell
        assert tell(0) == []
        return world

    return make


def merged(github, commit, accepted=None, author=ACTIONS, costs=None, means=None, metrics=None):
    github.add_pull(8)
    github.pulls[8] |= {"merge_commit_sha": commit, "merged_at": "2026-01-01T00:00:00Z"}
    if accepted or costs or means or metrics:
        rows = (AcceptedRow("a", "cpu", accepted, costs=costs or {}, metrics=metrics or {}),)
        hidden = ACCEPTANCE_RECORD.encode(Acceptance("maintainer", "needed", commit, rows, means or {}))
        command = github.add_comment("maintainer", "/pacebot/gpu accept a needed", 8)["id"]
        github.add_comment(author, f"{StatusContext.for_id('gpu').marker(f'reply {command}')}\n{hidden}", 8)


def say(actions, text, login="maintainer", issue=None):
    issue = issue or actions.github.issues[0]
    comment = actions.github.add_comment(login, text, issue["number"])
    actions.trusted("command", "issue_comment", {"action": "created", "comment": comment, "issue": issue})


def test_one_issue_names_the_commit_and_its_pull_request_is_updated_and_closes_on_recovery(tracked, github):
    world = tracked(16, {"a": steps((3, -0.1), (7, 1 / 0.9 - 1)), "b": steps((3, -0.2), (12, 0.25)), "c": steps()})
    merged(github, world.commits[3])
    assert world.tell(5) == ["open"]
    (issue,) = github.issues
    good, bad = world.commits[2:4]
    assert issue["title"] == f"2 models are slower since `{bad[:7]}`"
    for words in (f"since {bad}, from #8.", f"`pacebot compare {good} {bad} --row b --target cpu`", "% ±"):
        assert words in issue["body"]
    assert cmarkgfm.github_flavored_markdown_to_html(issue["body"]).count("<tr>") == 3
    assert {(alert.issue, alert.pull) for alert in world.store.alerts()} == {(issue["number"], 8)}

    assert world.tell(10) == ["open"] and issue["body"].count("recovered by") == 1 and github.comments == []
    assert world.tell(15) == ["closed"] and issue["state_reason"] == "completed"
    assert [f"Recovered, as measured at {world.commits[15]}." in each["body"] for each in github.comments] == [True]


@pytest.mark.parametrize(
    ("accepted", "author", "issues"), [(-0.1, ACTIONS, []), (-0.04, ACTIONS, ["open"]), (-0.1, "outsider", ["open"])]
)
@pytest.mark.parametrize("budget", [None, 22])
def test_a_loss_that_was_accepted_on_its_pull_request_opens_none(tracked, github, accepted, author, issues, budget):
    world = tracked(21, {"a": steps((3, -0.1))})
    merged(github, world.commits[3], accepted, author)
    assert world.tell(15, budget_seconds=budget) == issues
    assert world.alerts()[0][1] == ("unfinished" if budget else "commit")
    assert world.tell(20) == issues
    assert [alert.reason for alert in world.store.alerts()] == [None if issues else "needed"]


def test_accept_on_the_issue_closes_it_and_only_a_further_loss_opens_another(tracked, github, actions):
    world = tracked(21, {"a": steps((3, -0.1), (17, -0.1)), "b": steps((3, -0.1))})
    world.tell(5)
    say(actions, "/pacebot accept * mine", "triager")
    for text, words in (("/pacebot run", "only command"), ("/pacebot accept aa fine", "No open row")):
        with pytest.raises(UserError, match=words):
            say(actions, text)
    say(actions, "/pacebot accept a the new layout")
    assert github.issues[0]["state"] == "open" and "`the new layout`: `a`" in github.comments[-1]["body"]
    say(actions, "/pacebot accept b as for a")
    assert github.issues[0]["state"] == "closed" and world.tell(10) == world.tell(15) == ["closed"]
    assert {(each.state, each.accepted_by) for each in world.store.alerts()} == {("accepted", "maintainer")}
    assert world.tell(20) == ["closed", "open"]


def costly(tracked):
    """From commit 3 to 7, every row is 2% slower, and `a` takes ten times as long to compile."""
    world = tracked(11, dict.fromkeys("abc", steps((3, -0.02), (8, 1 / 0.98 - 1))))
    world.gate = Gate(metric_thresholds={"compile_time": 0.5})
    world.costs["a"] = {"compile_time": steps((3, 9), (8, -0.9))}
    return world


def test_a_cost_and_the_mean_share_their_commits_issue_which_closes_on_recovery(tracked, github, actions):
    world = costly(tracked)
    assert world.tell(5) == ["open"]
    (issue,), (good, bad) = github.issues, world.commits[2:4]
    assert issue["title"] == f"3 models are worse since `{bad[:7]}`"
    command = f"`pacebot compare {good} {bad} --row a --target cpu --row b --row c`"
    for words in (
        "| compile time +900.00% |",
        "from 1 s to 10 s, +900.00%; the threshold is 50%.",
        "| `geomean` |",
        command,
    ):
        assert words in issue["body"]
    actions.measured(result(row("a")))
    assert "`a` is up 900% in compile time" in github.comments[-1]["body"]
    assert "`geomean` is " in github.comments[-1]["body"]
    assert world.tell(10) == ["closed"]


@pytest.mark.parametrize(
    ("costs", "means", "left"),
    [
        ({"compile_time": 8}, {"cpu": -0.02}, []),
        ({"compile_time": 1}, {"cpu": -0.02}, ["compile_time"]),
        ({"peak_memory": 9}, {"cpu": -0.002}, ["compile_time", "mean_slower"]),
    ],
)
def test_a_cost_or_a_mean_is_accepted_up_to_its_size(tracked, github, costs, means, left):
    world = costly(tracked)
    merged(github, world.commits[3], costs=costs, means=means)
    world.tell(5)
    assert sorted(each.harm for each in world.store.alerts() if each.state == "open") == left


def test_a_cost_and_a_mean_can_be_accepted_on_their_issue(tracked, github, actions):
    world = costly(tracked)
    world.tell(5)
    say(actions, "/pacebot accept geomean the new allocator")
    assert github.issues[0]["state"] == "open"
    say(actions, "/pacebot accept a tuning")
    assert world.tell(7) == ["closed"] and [each.state for each in world.store.alerts()] == ["accepted"] * 2


def test_a_copy_of_an_issue_counts_for_nothing(tracked, github, actions):
    world = tracked(11, {"a": steps((3, -0.1))})
    world.tell(5)
    github.issues[0]["user"] = {"login": "outsider"}
    with pytest.raises(UserError, match="only on one that a nightly run opened"):
        say(actions, "/pacebot accept * fine")
    assert world.tell(10) == ["open", "open"]


def test_closing_it_by_hand_does_not_make_the_loss_the_norm(tracked, github):
    world = tracked(11, {"a": steps((3, -0.1))})
    world.tell(5)
    github.issues[0] |= {"state": "closed", "closed_at": github.today.isoformat()}
    assert (
        update_issues(world.store, github.pull().repository, StatusContext()) == []
        and github.issues[0]["state"] == "closed"
    )
    assert world.tell(10) == ["open"] and "Opened again" in github.comments[0]["body"]


def test_an_issue_follows_its_alert_from_a_range_to_the_commit(tracked, github):
    world = tracked(101, {"a": steps((37, -0.1))}, per_day=100)
    assert world.tell(100, budget_seconds=30) == ["open"] and "ran out of time" in github.issues[0]["body"]
    assert world.tell(100) == ["open"] and github.issues[0]["title"].endswith(f"since `{world.commits[37][:7]}`")


def test_accepting_a_range_accepts_each_cause_that_is_found_in_it(tracked, github, actions):
    world = tracked(101, {"a": steps((30, -0.1), (70, -0.1))}, per_day=100)
    assert world.tell(100, budget_seconds=20) == ["open"]
    say(actions, "/pacebot accept * the price of the rewrite")
    assert world.tell(100) == ["closed"]
    assert world.alerts() == [("a", "commit", 30, "accepted"), ("a", "commit", 70, "accepted")]


def test_lost_answers_and_a_lost_store_leave_one_issue(tracked, github):
    world = tracked(11, {"a": but(steps(), WRONG, *range(3, 11))})
    github.faults["issues/create"] = ["lost"]
    world.tell(5)
    for version in sorted((world.store.folder / "alerts").glob("*/*.json"))[1:]:  # as if killed before its push
        version.unlink()
    (world.store.folder / world.store.alerts()[0].evidence).write_text("{")
    assert "`a: FAILED`" in github.issues[0]["body"] and world.tell(10) == ["open"]


def test_a_pull_requests_comment_notes_an_open_alert(tracked, github, actions):
    tracked(6, {"a": steps((3, -0.1)), "gone": steps((3, -0.1))}).tell(5)
    actions.measured(result(row("a"), row("b")))
    text, number = github.comments[-1]["body"], github.issues[0]["number"]
    assert "**Open on the default branch:** `a` is " in text and f"slower (#{number})" in text and "gone" not in text
    assert actions.status == "success"


def test_many_awkward_names_fit_an_issue_stay_text_and_can_be_accepted_together(tracked, github, actions):
    names = [f"@all | <b> ` {number:03} " + "x" * 150 for number in range(150)]
    world = tracked(2, dict.fromkeys(names, steps((1, -0.3))))
    assert world.tell(1) == ["open"] and "did not fit" in github.issues[0]["body"]
    html = cmarkgfm.github_flavored_markdown_to_html(github.issues[0]["body"])
    assert html.count("@all") == html.count("<code>@all") + html.count("--row '@all")
    say(actions, "/pacebot accept * all of them")
    assert world.tell(1) == ["closed"] and {alert.state for alert in world.store.alerts()} == {"accepted"}


def test_sixty_commits_night_by_night_against_gitea(tmp_path, gitea):
    rate = but(steps((12, -0.08), *((place, -0.01) for place in range(23, 33)), (47, 1 / 0.92 - 1)), BROKEN, 13)
    world, name = World(tmp_path, 61, {"a": rate}), gitea.create_repository("nights")
    world.repository.git("push", gitea.push_url(name), "main")
    forge = GitHubRepository(Client(Credentials(gitea.token, name, gitea.api_url), pace=0))
    for place in range(0, 61, 5):
        world.night(place)
        update_issues(world.store, forge, StatusContext())
    drift, step = gitea.call("GET", f"/repos/{name}/issues?state=all")
    assert (step["state"], f"since {world.commits[12]}." in step["body"]) == ("closed", True)
    assert (drift["state"], "after a drift" in drift["title"]) == ("open", True)


def hungry(tracked, unit="allocs", name="n"):
    """From commit 3 on, an exact metric is 2 higher, and from 13 on another 2."""
    world = tracked(16, {"a": steps()})
    world.metrics["a"] = lambda place: [exact(name, 2 * (place >= 3) + 2 * (place >= 13), unit)]
    return world


def test_a_metrics_issue_gives_its_values_is_mentioned_on_pull_requests_and_can_be_accepted(tracked, github, actions):
    world = hungry(tracked, "@x|", "<b>@all|")
    assert world.tell(5) == ["open"]
    html = cmarkgfm.github_flavored_markdown_to_html(github.issues[0]["body"])
    for cell in ("2 <code>@x|</code>", "0 <code>@x|</code>", "<code>&lt;b&gt;@all|</code> +2 <code>@x|</code>"):
        assert f'<td align="right">{cell}</td>' in html
    actions.measured(result(row("a")))
    assert "`a` is up 2 `@x|` in `<b>@all|`" in github.comments[-1]["body"]
    say(actions, "/pacebot accept a needed")
    assert world.tell(10) == ["closed"] and world.tell(15) == ["closed", "open"]


@pytest.mark.parametrize(("value", "issues"), [(2.0, []), (1.0, ["open"])])
def test_a_metric_that_its_pull_request_accepted_opens_no_issue(tracked, github, value, issues):
    world = hungry(tracked)
    merged(github, world.commits[3], metrics={"n": value})
    assert world.tell(5) == issues
