"""Validates uploaded results, judges them by the target branch's gate, and publishes the status and the comment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bot.core.errors import UserError
from bot.core.formats.coverage_summary import Coverage
from bot.core.formats.result import Kind, Result, Verdict
from bot.github import statuses
from bot.github.issue_state import open_alerts
from bot.github.pull_request import PullRequest
from bot.github.repository import GitHubRepository
from bot.github.status_context import StatusContext
from bot.judge.acceptance import Acceptance
from bot.judge.merge import MergedResults, merge
from bot.judge.trusted_gate import apply_trusted_gate
from bot.report import markdown
from bot.settings.file import FILE_NAME, SettingsFile, parse_settings

STATE_BY_VERDICT = {Verdict.FAIL: "failure", Verdict.ERROR: "error", Verdict.REVIEW: "success", Verdict.OK: "success"}


@dataclass(frozen=True)
class UntrustedResults:
    """The files that the measuring jobs uploaded. The pull request's own code could have written any of them."""

    results: Sequence[Result]
    coverage: Coverage | None = None

    def judged(self, gate: SettingsFile, accepted: Sequence[Acceptance] = ()) -> MergedResults:
        """Merges the results and judges them by `gate`, whatever thresholds they claim."""
        return merge([apply_trusted_gate(result, gate) for result in self.results], accepted, self.coverage)

    @cached_property
    def commit(self) -> str:
        """The head commit that the results measured. Raises UserError unless they compare two commits."""
        table, advice = merge(self.results), "Publish a result of `pacebot compare TARGET...HEAD`."
        if table.kind is not Kind.COMPARISON:
            raise UserError(f"This result's kind is `{table.kind}`, which compares nothing. {advice}")
        if table.head.commit is None or table.head.dirty or not (table.base and table.base.commit):
            raise UserError(f"This result measured uncommitted code, so it says nothing about a pull request. {advice}")
        return table.head.commit


def target_gate(repository: GitHubRepository, branch: str) -> SettingsFile:
    """Reads the settings on the target branch, which a pull request cannot change."""
    content = repository.file(branch, FILE_NAME)
    return SettingsFile() if content is None else parse_settings(content, f"{FILE_NAME} on {branch}")


def publish(uploaded: UntrustedResults, pull: PullRequest, context: StatusContext) -> MergedResults | str:
    """Sets the status and the comment, and returns the table shown, or a message if the results are out of date."""
    commit, state, repository = uploaded.commit, pull.state(), pull.repository
    if state.head != commit:
        if not (pull.has_commit(commit) or pull.was_force_pushed()):
            raise UserError(
                f"The result measured commit {commit[:7]}, which is not part of {pull} (its head is {state.head[:7]}). "
                "Check --pr, and measure the pull request's own head, not its merge commit."
            )
        return _stale_result_message(pull, commit, state.head)
    base = uploaded.results[0].base
    if not (base and base.commit and repository.is_on_branch(base.commit, state.target)):
        raise UserError(f"The result's base is not on {state.target}, the target of {pull}. Measure TARGET...HEAD.")

    gate, comments, author = target_gate(repository, state.target), pull.comments(), repository.login
    accepted = context.acceptances(comments, author)
    table = uploaded.judged(gate, accepted)
    author = set_verdict_status(pull, context, table) or author
    if (by_real_login := context.acceptances(comments, author)) != accepted:  # the status gave the real login
        table = uploaded.judged(gate, by_real_login)
        set_verdict_status(pull, context, table)
    table = replace(table, alerts=open_alerts(repository, ((row.name, row.target) for row in table.rows)))
    table = replace(table, is_from_fork=state.is_fork)
    if (head := pull.state().head) != commit:  # retries may have taken minutes
        return _stale_result_message(pull, commit, head)
    text = markdown.comment(table, context.link, f"/{context.name}" if context.has_commands else None)
    should_post = table.verdict is not Verdict.OK or not gate.github.quiet
    pull.upsert_comment(author, context.marker(), text, may_create=should_post)
    return table


def set_verdict_status(pull: PullRequest, context: StatusContext, table: MergedResults) -> str | None:
    commit, description = str(table.head.commit), markdown.status_description(table)
    return statuses.write(pull.repository, context, commit, pull.number, STATE_BY_VERDICT[table.verdict], description)


def _stale_result_message(pull: PullRequest, commit: str, head: str) -> str:
    return f"Left the comment as it is: the result measured {commit[:7]}, and {pull} has moved on to {head[:7]}."
