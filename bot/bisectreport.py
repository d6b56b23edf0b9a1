"""A bisection from what the user typed to what they read."""

from bot import rendering
from bot.bisection import Search
from bot.catalogue import catalogue, match
from bot.comparer import Comparer, harms
from bot.errors import UserError
from bot.history.alerts import Cause
from bot.line import Line
from bot.merge import alone
from bot.result import Speed, Verdict
from bot.story import tell
from runners.git import DEEPEN, Repository
from runners.revisions import resolve_commit

NAMED, NOT_NAMED = 0, 1


def bisect_and_tell(comparer: Comparer, good_revision: str) -> tuple[str, int]:
    """Up to the commit of the comparer's gate, on the one row of its options. Returns the text and the exit status."""
    repository, bad = comparer.repository, comparer.gate.commit
    commits = _commits(repository, resolve_commit(repository, good_revision), bad)
    (pattern,) = comparer.options.rows
    if len(names := match(pattern, catalogue(comparer.gate.settings).rows)) > 1:
        raise UserError(f"--row '{pattern}' matches {len(names)} rows. Name one, such as '{names[0]}'.")
    whole = comparer.compare(commits[0], bad, names)
    row, template = whole.rows[0], rendering.plain_text().get_template("nightly/bisect.txt.j2")
    if not (found := harms(row)):
        status = NOT_NAMED if row.rate_change is not None or row.speed is Speed.UNSURE else Verdict.ERROR.exit_status
        return template.render(culprits=[], row=row, good=commits[0], bad=bad).strip(), status
    search = Search(comparer, commits, whole, row.name, found[0])
    stories = [(culprit, tell(alone(culprit.evidence))) for culprit in search.culprits()]
    first = next((culprit.bad for culprit, _ in stories if culprit.cause is Cause.COMMIT), None)
    text = template.render(
        row=row,
        harm=found[0],
        culprits=[(culprit, story, story.lines[0]) for culprit, story in stories],
        changes=search.changes(),
        titles={
            commit: repository.git("log", "-1", "--format=%s", commit, "--").strip() for commit in search.changes()
        },
        skipped=search.skipped,
        first=first,
    )
    return text.strip(), NAMED if first else NOT_NAMED


def _commits(repository: Repository, good: str, bad: str) -> tuple[str, ...]:
    line = Line.to(repository, bad)
    if 0 <= line.place(good) < line.place(bad):
        return line.between(good, bad)
    if good == bad:
        raise UserError("GOOD and BAD are the same commit. Give an earlier one as GOOD.")
    if repository.merge_base(good, bad) == bad:
        raise UserError(f"GOOD ({good[:7]}) comes after BAD ({bad[:7]}). Give the earlier commit first.")
    fork = line.fork(repository, good)
    way_out = (
        f"Try {fork[:12]}, where it left them." if fork else DEEPEN if repository.is_shallow() else "Name one that is."
    )
    raise UserError(f"Bisection follows the first parents of {bad[:7]}, and {good[:7]} is not among them. {way_out}")
