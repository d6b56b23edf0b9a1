"""Tests publishing against the fake GitHub's pagination, rate limits, permissions and lost responses."""

import json
import logging
import re
import subprocess
import sys
from dataclasses import replace

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from github import GithubException

from bot.core.errors import UserError
from bot.core.formats.result import Gate, Revision
from bot.github.client import Credentials
from bot.github.publishing import UntrustedResults, publish
from bot.github.status_context import StatusContext
from tests.support.fake_github import ACTIONS, SCOPES, TOKEN
from tests.support.samples import BASE, CRASHED, HEAD, everything, record, result, row, side

COMMENT, STATUS = "issues/create-comment", "repos/create-commit-status"


def send(github, made=None, number=7, link=None):
    return publish(UntrustedResults([made or result(row())]), github.pull(number), StatusContext(link=link))


@pytest.mark.parametrize("login", [ACTIONS, "some-maintainer"])
@pytest.mark.parametrize("names_creator", [True, False])
def test_comment_130_is_ours_and_those_that_quote_the_marker_are_not(github, login, names_creator):
    github.login, github.names_creator = login, names_creator
    github.add_comment("a-contributor", "<!-- pacebot -->\npasted")
    github.add_comment(login, "> <!-- pacebot -->\nquoted")
    for _ in range(127):
        github.add_comment("a-contributor", "talk")
    others = json.dumps(github.comments)
    send(github, result(row(change=-0.2)))
    send(github)
    assert json.dumps(github.comments[:-1]) == others
    assert "OK for merge" in github.comments[129]["body"]


@pytest.mark.parametrize(
    "faults",
    [
        {COMMENT: ["lost"]},
        {COMMENT: [(502, {}), "lost"]},
        {COMMENT: [(429, {"message": "slow down"}, {"Retry-After": "1"})]},
        {COMMENT: [(403, {"message": "You have exceeded a secondary rate limit"})]},
        {"issues/list-comments": [(500, {}), "lost", (429, {})], "pulls/get": [(503, {})], STATUS: [(500, {}), "lost"]},
    ],
)
def test_passing_faults_leave_exactly_one_comment(github, faults):
    github.faults = faults
    send(github)
    assert not any(faults.values())
    assert len(github.comments) == 1
    assert github.statuses[-1]["state"] == "success"


def test_100_publishes_with_30_percent_of_requests_failing(github, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    github.fault_rate = 0.3
    for number in range(1, 51):
        github.add_pull(number, head := f"{number:040x}")
        for made in (result(row(change=change), head=Revision(head)) for change in (-0.2, 0)):
            assert send(github, made, number).verdict == made.verdict
            github.sleep(60)  # a workflow may make 1,000 requests an hour
    assert [comment["on"] for comment in github.comments] == list(range(1, 51))
    assert all("OK for merge" in comment["body"] for comment in github.comments)
    assert github.chance_faults / len(github.requests) == pytest.approx(0.3, abs=0.03)
    assert TOKEN not in caplog.text + "".join(capfd.readouterr()) + json.dumps([github.comments, github.statuses])


def test_a_short_page_is_the_last_unless_it_links_to_another(github):
    comment = github.add_comment("a-contributor", "talk")
    github.faults["issues/list-comments"] = [(200, [comment | {"id": 1}], {"Link": '<x?page=2>; rel="next"'})]
    github.faults["issues/list-comments"].append((200, [comment], {"Link": '<x?page=1>; rel="prev"'}))
    assert ([each.id for each in github.pull().comments()], len(github.requests)) == ([1, comment["id"]], 2)


@pytest.mark.parametrize(("used", "age", "wait"), [(80, 0, 60), (1000, 3550, 50)])
def test_a_rate_limit_is_waited_out(github, used, age, wait):
    github.requests = [(-age, "POST" if used < 500 else "GET", "")] * used
    send(github)
    assert (len(github.comments), wait <= github.now <= wait + 2) == (1, True)


def test_a_duplicate_of_ours_is_removed(github):
    github.add_comment(ACTIONS, "<!-- pacebot -->\none")
    github.add_comment(ACTIONS, "<!-- pacebot -->\ntwo")
    github.faults = {"issues/update-comment": [(502, {})], "issues/delete-comment": ["lost"]}
    send(github)
    assert ["OK for merge" in comment["body"] for comment in github.comments] == [True]


def test_a_push_while_publishing_stops_the_comment(github):
    github.after[STATUS] = lambda: github.add_pull(7, head="e" * 40)
    assert "has moved on" in send(github)
    assert github.comments == []


def test_an_old_run_that_ends_after_a_force_push_changes_nothing(github):
    github.add_pull(7, head="e" * 40)
    github.pulls[7]["timeline"] = [{"event": "commented"}] * 150 + [{"event": "head_ref_force_pushed"}]
    assert "has moved on" in send(github)
    assert (github.comments, github.statuses) == ([], [])


def test_1000_red_rows_fit_a_comment_with_the_worst_kept(github):
    rows = [row(f"{'模型' * 20}-{number}", -0.05 - number / 2000) for number in range(1000)]
    send(github, result(*rows), link="http://r/1")
    (body,) = (comment["body"] for comment in github.comments)
    assert ("-999`" in body, "-0`" in body, "[this run](http://r/1)" in body) == (True, False, True)


def test_a_long_status_is_cut_to_githubs_limit(github):
    send(github, everything())
    assert (len(github.statuses[0]["description"]), github.statuses[0]["description"][-1]) == (140, "…")


def test_names_and_errors_stay_text(github):
    name = "a|`b`\n@someone <img src=x>"
    send(github, result(row(name, head=replace(CRASHED, message="```\n@someone <img src=x> 🔥"), pairs=())))
    page = cmarkgfm.github_flavored_markdown_to_html(github.comments[0]["body"], Options.CMARK_OPT_UNSAFE)
    assert "@someone" in page
    assert not re.search("@someone|<img", re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL))


def test_a_read_only_token_is_told_what_it_lacks(github):
    github.permissions = dict.fromkeys(SCOPES, "read")
    with pytest.raises(UserError, match=r"403.*`statuses: write`; a fork"):
        send(github)


def test_the_targets_gate_decides_and_not_the_one_in_the_result(github):
    github.files["main", "pacebot.toml"] = (
        'threshold = "5%"\n[[row]]\nname = "a"\n[[row]]\nname = "b"\ntolerance = 1e-3'
    )
    lax = Gate(threshold=0.9, tolerance=1.0, blocking=False)
    rows = row("a", -0.2, gate=lax, reproduce=("curl", "elsewhere")), row("b", gate=lax, head=side(0.01))
    assert result(*rows).verdict != "fail"
    table = send(github, result(*rows))
    assert [(each.speed, each.accuracy) for each in table.rows] == [("slower", "passed"), ("same", "failed")]
    assert (github.statuses[-1]["state"], "curl" in github.comments[0]["body"]) == ("failure", False)


@pytest.mark.parametrize(
    ("words", "is_kept"),
    [
        ((BASE, HEAD, "--row=--json", "--threads", "2", "--install", "pip install ."), True),
        ((BASE, "f" * 40), False),
        ((BASE, HEAD, "--json", "/home/me/.bashrc"), False),
        ((BASE, "--row=a", "--markdown=notes"), False),
        ((BASE, "--row", "--row", "--json"), False),
        ((BASE, "--row", "a", "f" * 40), False),
    ],
)
def test_a_reproduce_command_may_name_no_other_commit_and_write_no_file(github, words, is_kept):
    send(github, result(row(change=-0.2, reproduce=("pacebot", "compare", *words))))
    assert ("**Reproduce:** `pacebot compare" in github.comments[0]["body"]) == is_kept
    assert ("pacebot compare" in github.comments[0]["body"]) == is_kept


def test_unsure_can_be_made_to_block(github):
    unsure = result(row(noise=0.08, count=6))
    send(github, unsure)
    github.files["main", "pacebot.toml"] = "unsure_blocks = true"
    send(github, unsure)
    assert [status["state"] for status in github.statuses] == ["success", "failure"]


def test_quiet_comments_only_when_something_changed_but_keeps_its_comment_true(github):
    github.files["main", "pacebot.toml"] = "[github]\nquiet = true"
    send(github)
    assert (github.comments, github.statuses[-1]["state"]) == ([], "success")
    send(github, result(row(change=0.2)))
    send(github)
    assert ["OK for merge" in comment["body"] for comment in github.comments] == [True]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({COMMENT: [(500, {"message": f"echo {TOKEN}"})] * 11}, r"answered 500 \(echo \*\*\*\)"),
        ({"pulls/get": ["lost"] * 11}, "no usable answer from 127.0.0.1"),
        ({"pulls/get": [(200, "<html>Sign in</html>")]}, "GITHUB_API_URL"),
        ({COMMENT: [(429, {}, {"Retry-After": "3600"})]}, "429. Try again later"),
    ],
)
def test_lasting_faults_give_one_message_without_the_token(github, faults, message):
    github.faults = faults
    with pytest.raises(UserError, match=message) as refusal:
        send(github)
    assert TOKEN not in str(refusal.value)


def test_the_status_links_to_the_run_and_a_logged_token_is_hidden(github):
    send(github, result(row(), row("b", head=replace(CRASHED, message=f"GITHUB_TOKEN={TOKEN}"))), link="http://r/1")
    assert github.statuses[0]["target_url"] == "http://r/1"
    assert "GITHUB_TOKEN=***" in github.comments[0]["body"]


@pytest.mark.parametrize(
    "made", [record(row()), result(row(), head=Revision(HEAD, dirty=True)), result(row(), base=Revision("d" * 40))]
)
def test_only_a_commit_against_its_targets_history_is_published(github, made):
    with pytest.raises(UserError, match=r"TARGET\.\.\.HEAD"):
        send(github, made)
    assert github.statuses == []


@pytest.mark.parametrize(
    ("method", "path", "fields"),
    [("GET", "pulls/7/files", {"limit": 5}), ("POST", f"statuses/{HEAD}", {"state": "red"}), ("GET", "pull/7", {})],
)
def test_the_strict_github_notices_a_request_that_is_not_in_the_description(github, method, path, fields):
    with pytest.raises(GithubException):
        github.pull().repository.client.request_once(method, path, **fields)
    github.violations.pop()


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "GITHUB_REPOSITORY", "GITHUB_API_URL"])
@pytest.mark.parametrize("value", ["", "two\nlines"])
def test_a_missing_or_broken_variable_is_named_but_not_shown(name, value):
    good = {"GITHUB_TOKEN": TOKEN, "GITHUB_REPOSITORY": "owner/name", "GITHUB_API_URL": "http://127.0.0.1"}
    with pytest.raises(UserError, match=name) as refusal:
        Credentials.from_environment(good | {name: value})
    assert "lines" not in str(refusal.value)


def test_pygithub_is_not_imported_until_publish_runs():
    modules = "bot.cli.commands.publish, bot.report.markdown, bot.report.terminal"
    script = f"import sys, {modules}; sys.exit('github' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
