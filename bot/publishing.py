"""What may be published on a pull request, and in which order."""

import re

from bot import report
from bot.errors import UserError
from bot.github import PullRequest
from bot.merge import Table
from bot.result import Kind, Verdict

STATES = {Verdict.FAIL: "failure", Verdict.ERROR: "error", Verdict.REVIEW: "success", Verdict.OK: "success"}


def publish(table: Table, pull: PullRequest, name: str | None = None) -> str:
    """Set the status and the comment if the table is about the pull request's newest commit; say what was done.

    `name` keeps one workflow's comment and status apart from another's.
    """
    context, commit = _context(name), _measured_commit(table)
    text = report.comment(table, pull.access.run_url)
    if (head := pull.head()) != commit:
        if not (pull.has_commit(commit) or pull.was_force_pushed()):
            raise UserError(
                f"The result measured commit {commit[:7]}, which is not part of {pull} (its head is {head[:7]}). "
                "Check --pr, and measure the pull request's own head, not its merge commit."
            )
        return _overtaken(pull, commit, head)

    # The status goes first because its answer names the token's login, which a workflow's token may not ask for.
    state = STATES[table.verdict]
    author = pull.set_status(commit, context, state, report.status_description(table))
    if (head := pull.head()) != commit:  # retries may have taken minutes
        return _overtaken(pull, commit, head)
    address = pull.put_comment(author, f"<!-- {context} -->", text)
    return f"Published the verdict `{table.verdict}` (status: {state}) on {pull}: {address}"


def _context(name: str | None) -> str:
    if name is None:
        return "pacebot"
    if not re.fullmatch(r"[\w .,:()+/-]{1,80}", name, re.ASCII):
        raise UserError(
            f"--id {name!r} is not valid. Use up to 80 letters, digits, spaces and any of _ . , : ( ) + / -"
        )
    return f"pacebot/{name}"


def _measured_commit(table: Table) -> str:
    way_out = "Publish a result of `pacebot compare TARGET...HEAD`."
    if table.kind is not Kind.COMPARISON:
        raise UserError(f"This result's kind is `{table.kind}`, which compares nothing. {way_out}")
    if table.head.commit is None or table.head.dirty:
        raise UserError(f"This result measured uncommitted code, so it says nothing about a pull request. {way_out}")
    return table.head.commit


def _overtaken(pull: PullRequest, commit: str, head: str) -> str:
    return f"Left the comment as it is: the result measured {commit[:7]}, and {pull} has moved on to {head[:7]}."
