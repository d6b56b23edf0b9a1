"""What Gitea cannot be made to do: GitHub's paging, its workflow token, and answers that get lost."""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from bot.errors import UserError
from bot.github import Access, PullRequest
from bot.merge import merge
from bot.publishing import publish
from bot.result import Revision
from tests.samples import CRASHED, HEAD, record, result, row

TOKEN = "ghs_made_up_for_this_test"
ACTIONS = "github-actions[bot]"


class Forge(HTTPServer):
    """`faults` maps "METHOD last-word-of-path" to what its next requests meet: "lost", or an answer in its place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.statuses, self.faults = [], [], {}
        self.login, self.names_creator, self.heads = ACTIONS, True, [HEAD]

    def add_comment(self, login, body):
        self.comments.append({"id": len(self.comments) + 1, "user": {"login": login}, "body": body, "html_url": "x"})
        return self.comments[-1]

    def answer(self, method, url, body):
        match method, urlsplit(url).path.strip("/").split("/"):
            case "GET", ["user"]:
                return (403, {"message": "Not accessible"}) if self.login == ACTIONS else (200, {"login": self.login})
            case "GET", [*_, "pulls", "7"]:
                return 200, {"head": {"sha": self.heads.pop(0) if len(self.heads) > 1 else self.heads[0]}}
            case "POST", [*_, "statuses", _]:
                self.statuses.append(body)
                return 201, {"creator": {"login": self.login} if self.names_creator else None}
            case "GET", [*_, "7", "comments"]:
                page = int(parse_qs(urlsplit(url).query).get("page", [1])[0])
                link = {"Link": f'<{self.url}{urlsplit(url).path}?page={page + 1}>; rel="next"'}
                return 200, self.comments[100 * page - 100 : 100 * page], link if self.comments[100 * page :] else {}
            case "POST", [*_, "7", "comments"]:
                return 201, self.add_comment(self.login, body["body"])
            case "PATCH", [*_, "comments", number]:
                self.comments[int(number) - 1].update(body)
                return 200, self.comments[int(number) - 1]
            case "DELETE", [*_, "comments", number]:
                return 200, self.comments.pop(int(number) - 1)
        return 404, {"message": "Not Found"}

    def publish(self, made=None, **access):
        pull = PullRequest(Access(TOKEN, "owner/name", self.url, **access), 7, pace=0)
        return publish(merge([made or result(row())]), pull)


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        waiting = self.server.faults.get(f"{self.command} {urlsplit(self.path).path.split('/')[-1]}")
        fault = waiting.pop(0) if waiting else None
        status, data, *headers = (
            fault if isinstance(fault, tuple) else self.server.answer(self.command, self.path, body)
        )
        if fault != "lost":
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((data if isinstance(data, str) else json.dumps(data)).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def forge():
    with Forge() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("login", [ACTIONS, "some-maintainer"])
@pytest.mark.parametrize("names_creator", [True, False])
def test_comment_130_is_ours_and_those_that_quote_the_marker_are_not(forge, login, names_creator):
    forge.login, forge.names_creator = login, names_creator
    forge.add_comment("a-contributor", "<!-- pacebot -->\npasted")
    forge.add_comment(login, "> <!-- pacebot -->\nquoted")
    for _ in range(127):
        forge.add_comment("a-contributor", "talk")
    others = json.dumps(forge.comments)
    forge.publish(result(row(change=-0.2)))
    forge.publish()
    assert json.dumps(forge.comments[:-1]) == others
    assert "OK for merge" in forge.comments[129]["body"]


@pytest.mark.parametrize(
    "faults",
    [
        {"POST comments": ["lost"]},
        {"POST comments": [(502, {}), "lost"]},
        {"POST comments": [(429, {"message": "slow down"}, {"Retry-After": "1"})]},
        {"POST comments": [(403, {"message": "You have exceeded a secondary rate limit"})]},
        {"GET comments": [(500, {}), "lost", (429, {})], "GET 7": [(503, {})], f"POST {HEAD}": [(500, {}), "lost"]},
    ],
)
def test_passing_faults_leave_exactly_one_comment(forge, faults):
    forge.faults = faults
    forge.publish()
    assert not any(faults.values())
    assert len(forge.comments) == 1
    assert forge.statuses[-1]["state"] == "success"


def test_a_duplicate_of_ours_is_removed(forge):
    forge.add_comment(ACTIONS, "<!-- pacebot -->\none")
    forge.add_comment(ACTIONS, "<!-- pacebot -->\ntwo")
    forge.faults = {"PATCH 1": [(502, {})]}
    forge.publish()
    assert ["OK for merge" in comment["body"] for comment in forge.comments] == [True]


def test_a_push_while_publishing_stops_the_comment(forge):
    forge.heads = [HEAD, "e" * 40]
    assert "has moved on" in forge.publish()
    assert forge.comments == []


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"POST comments": [(500, {"message": f"echo {TOKEN}"})] * 9}, r"answered 500 \(echo \*\*\*\)"),
        ({"GET 7": ["lost"] * 9}, "no usable answer from 127.0.0.1"),
        ({"GET 7": [(200, "<html>Sign in</html>")] * 9}, "GITHUB_API_URL"),
        ({"POST comments": [(429, {}, {"Retry-After": "3600"})]}, "429. Try again later"),
    ],
)
def test_lasting_faults_give_one_message_without_the_token(forge, faults, message):
    forge.faults = faults
    with pytest.raises(UserError, match=message) as refusal:
        forge.publish()
    assert TOKEN not in str(refusal.value)


def test_the_status_links_to_the_run_and_a_logged_token_is_hidden(forge):
    forge.publish(result(row(), row("b", head=replace(CRASHED, message=f"GITHUB_TOKEN={TOKEN}"))), run_url="http://r/1")
    assert forge.statuses[0]["target_url"] == "http://r/1"
    assert "GITHUB_TOKEN=***" in forge.comments[0]["body"]


@pytest.mark.parametrize("made", [record(row()), result(row(), head=Revision(HEAD, dirty=True))])
def test_only_a_comparison_of_a_commit_is_published(forge, made):
    with pytest.raises(UserError, match=r"TARGET\.\.\.HEAD"):
        forge.publish(made)
    assert forge.statuses == []


@pytest.mark.parametrize("name", ["GITHUB_TOKEN", "GITHUB_REPOSITORY", "GITHUB_API_URL"])
@pytest.mark.parametrize("value", ["", "two\nlines"])
def test_a_missing_or_broken_variable_is_named_but_not_shown(name, value):
    good = {"GITHUB_TOKEN": TOKEN, "GITHUB_REPOSITORY": "owner/name", "GITHUB_API_URL": "http://127.0.0.1"}
    with pytest.raises(UserError, match=name) as refusal:
        Access.from_environment(good | {name: value})
    assert "lines" not in str(refusal.value)


def test_pygithub_is_not_imported_until_publish_runs():
    script = "import sys, bot.commands.publish, bot.report, bot.terminal; sys.exit('github' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
