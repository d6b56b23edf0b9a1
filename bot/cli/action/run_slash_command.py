"""Carries out `/pacebot run`, `accept` and `track` when someone with write access comments one.

This job can write to the repository, so it runs none of the pull request's code.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bot.cli.action import report_run
from bot.cli.action.artifacts import read_results, request_download
from bot.cli.action.job import Job
from bot.cli.action.parse_slash_command import REQUEST_RECORD, Request, SlashCommand, parse
from bot.core.errors import UserError
from bot.core.formats.alert import MEAN_ROW
from bot.core.formats.result import Speed, Verdict
from bot.core.suggest import did_you_mean
from bot.github import issue_state, issues, statuses
from bot.github.comments import CommentThread
from bot.github.publishing import UntrustedResults, target_gate
from bot.github.pull_request import PullRequest, PullState
from bot.github.records import ACCEPTANCE_RECORD
from bot.judge.acceptance import ACCEPTABLE_REASONS, Acceptance, AcceptedRow
from bot.report import markdown, rendering
from bot.settings.catalogue import build_catalogue, match_rows
from bot.settings.file import SettingsFile

LONGEST_RECORD = 50_000  # characters, which leaves room for the reply around it


@dataclass(frozen=True)
class IncomingCommand:
    """A slash command, with the login that wrote it and the thread to reply in."""

    job: Job
    thread: CommentThread
    command: SlashCommand
    by: str

    @property
    def pull(self) -> PullRequest:
        return PullRequest(self.job.github, self.thread.number)

    def reply(self, hidden: str = "", **parts: object) -> None:
        """Posts the command's one reply, or edits it if the job runs again. `hidden` is an encoded record."""
        text = rendering.markdown().get_template("github/reply.md.j2").render(parts).strip()
        marker = self.job.status_context().marker(f"reply {self.job.event['comment']['id']}")
        self.thread.upsert_comment(self.job.github.login, marker, f"{hidden}\n\n{text}")

    @contextmanager
    def replying_to_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.reply(refusal=str(error))
            raise


def receive(job: Job) -> None:
    """Validates the command, and names the run whose artifacts `finish` needs. For `run`, it waits for the new ones."""
    incoming = _incoming_command(job)
    if not incoming or not job.github.may_write(incoming.by):
        return
    with incoming.replying_to_errors():
        if not isinstance(incoming.thread, PullRequest):
            _accept_on_issue(incoming)
            return
        if incoming.command.verb not in ("run", "accept", "track"):
            raise UserError("The commands are run, accept and track.")
        state = incoming.pull.state()
        status = statuses.read(job.github, job.status_context(), state.head, incoming.pull.number)
        found = status and re.search(r"/actions/runs/(\d+)", status.link)
        run = job.github.run(int(found[1])) if found else None
        if not (status and found) or (run and run.pull not in (None, incoming.pull.number)):
            raise UserError("No run has reported on the newest commit yet. Wait for it, or approve it.")
        if incoming.command.verb == "run":
            _rerun_workflow(incoming, Request(int(found[1]), _requested_rows(incoming, state)), state.head)
        elif status.state == "pending":
            raise UserError("The newest commit is still being measured. Wait for its report.")
        else:
            job.output(commit=state.head)
            request_download(job, int(found[1]))


def _requested_rows(incoming: IncomingCommand, state: PullState) -> tuple[str, ...]:
    """Validates the arguments of `run`. For a fork it must name the head commit, which shows that it was reviewed."""
    named, words = incoming.command.commit_and_rows()
    if named != state.head and (named or state.is_fork):
        raise UserError(
            f"Name the newest commit in full, once you have read it: it may have just changed. It is {state.head}."
        )
    gate = target_gate(incoming.job.github, state.target)
    offered = build_catalogue(gate)
    for word in () if gate.subject.harness else words:  # only the measuring job can list a harness's rows
        if word not in offered.suites and not match_rows(word, offered.rows):
            hint = did_you_mean(word, [*offered.suites, *offered.rows])
            raise UserError(f"The target branch has no suite or row '{word}'. {hint}")
    return tuple(words)


def _rerun_workflow(incoming: IncomingCommand, request: Request, commit: str) -> None:
    """Re-runs the measuring workflow and waits: GitHub may send no events for a run that a job's token started."""
    job, number = incoming.job, request.run
    before = job.github.run(number)
    if before is None or before.commit != commit:
        raise UserError("The newest commit's run is gone. Push again.")
    if before.conclusion is None:
        raise UserError("The newest commit is still being measured. Wait for its report.")
    incoming.reply(REQUEST_RECORD.encode(request), commit=commit)
    job.github.run_again(before)
    job.output(commit=commit, pending=number)
    report_run.set_pending(job, before)
    job.output(conclusion=job.github.wait_for_next_attempt(before) or "timed_out")
    request_download(job, number)


def finish(job: Job) -> None:
    """Carries out the command, now that the artifacts are downloaded."""
    incoming, commit = _incoming_command(job), job.input("commit")
    assert incoming
    if incoming.command.verb == "run":
        report_run.publish_outcome(job, incoming.pull, commit, job.input("conclusion"))
        return
    with incoming.replying_to_errors():
        uploaded, state = read_results(job), incoming.pull.state()
        if not uploaded or not uploaded.commit == commit == state.head:
            raise UserError("There is no result of the newest commit, or it has expired. Measure again with run.")
        gate = target_gate(job.github, state.target)
        if incoming.command.verb == "track":
            _open_tracking_issue(incoming, uploaded, gate)
            return
        acceptance = _build_acceptance(incoming, uploaded, gate)
        if len(hidden := ACCEPTANCE_RECORD.encode(acceptance)) > LONGEST_RECORD:
            raise UserError("That is too many rows for one comment. Accept them in parts.")
        incoming.reply(hidden, acceptance=acceptance)
    run = job.github.run(int(job.input("run")))
    report_run.publish_outcome(job, incoming.pull, commit, (run and run.conclusion) or "success")


def _incoming_command(job: Job) -> IncomingCommand | None:
    comment, issue = job.event["comment"], job.event["issue"]
    command = parse(comment["body"], job.status_context())
    if command and job.event["action"] == "created":
        thread = (PullRequest if issue.get("pull_request") else CommentThread)(job.github, issue["number"])
        return IncomingCommand(job, thread, command, comment["user"]["login"])
    return None


def _accept_on_issue(incoming: IncomingCommand) -> None:
    """Accepts alerts on a tracking issue. The reply holds the decision, and the next night copies it into the store."""
    github, issue = incoming.job.github, issues.Issue.of(incoming.job.event["issue"])
    found = issue_state.read_tracked(issue) if issue.author == github.login else None
    if not found or incoming.command.verb != "accept":
        raise UserError("On an issue the only command is accept, and only on one that a nightly run opened.")
    patterns, reason = incoming.command.rows_and_reason()
    release = found.release(patterns, incoming.by, reason)
    incoming.reply(
        issue_state.RELEASE_RECORD.encode(release),
        release=release,
        rows=[row for row in found.rows if row.id in release.changes],
    )
    if not found.still_open(issue_state.read_releases(incoming.thread)):
        issues.edit(github, issue.number, state="closed", state_reason="not_planned")


def _build_acceptance(incoming: IncomingCommand, uploaded: UntrustedResults, gate: SettingsFile) -> Acceptance:
    """Records the present size of each red row that the command names, and of the geometric mean without them."""
    patterns, reason = incoming.command.rows_and_reason()
    table, red = uploaded.judged(gate), defaultdict(list)
    for finding in table.findings:
        if finding.row and finding.reason in ACCEPTABLE_REASONS and finding.verdict is Verdict.FAIL:
            red[finding.row.name, finding.row.target].append(finding.reason)
    earlier = []
    if any(match_rows(pattern, [MEAN_ROW]) for pattern in patterns):  # only the mean depends on earlier acceptances
        earlier = incoming.job.status_context().acceptances(incoming.pull.comments(), incoming.job.github.login)
    either_way = (*table.means, *uploaded.judged(gate, earlier).means)
    names = [name for name, _ in red] + [MEAN_ROW] * any(mean.speed is Speed.SLOWER for _, mean in either_way)
    for pattern in patterns:
        if not match_rows(pattern, names):
            raise UserError(f"No row that can be accepted matches '{pattern}'. {did_you_mean(pattern, names)}")
    chosen = {name for pattern in patterns for name in match_rows(pattern, names)}
    rows = [row for row in table.rows if row.name in chosen and (row.name, row.target) in red]
    accepted = tuple(AcceptedRow.of(row, red[row.name, row.target]) for row in rows)
    who_and_why = incoming.by, reason, uploaded.commit
    remaining = uploaded.judged(gate, [*earlier, Acceptance(*who_and_why, accepted)]).means
    means = {
        target: mean.rate_change for target, mean in remaining if MEAN_ROW in chosen and mean.speed is Speed.SLOWER
    }
    return Acceptance(*who_and_why, accepted, means)


def _open_tracking_issue(incoming: IncomingCommand, uploaded: UntrustedResults, gate: SettingsFile) -> None:
    """Opens an issue for the red rows. Accepted rows count too, as those are the ones that outlive the pull request."""
    table, number = uploaded.judged(gate), incoming.pull.number
    context = incoming.job.status_context(incoming.job.input("run"))
    if not any(finding.is_red for finding in table.findings):
        raise UserError("No row is red, so there is nothing to track.")
    template = rendering.markdown().get_template("github/track.md.j2")
    text = template.render(number=number, by=incoming.by, commit=table.head.commit)
    table = replace(table, is_from_fork=incoming.pull.state().is_fork)
    title, body = f"Regression in pull request {number}", f"{text}\n{markdown.comment(table, context.link)}"
    incoming.reply(issue=issues.upsert(incoming.job.github, context.marker(f"track {number}"), title, body))
