"""Builds the command that measures one row again, under the same settings, in any clone of the repository.

Commits are named in full, since only then can a clone that lacks them fetch them.
"""

import re

from bot.plan.rows import RunOptions
from bot.plan.workspace import BASE, HEAD, Workspace
from runners.git.repository import run_git

SHA_DIGITS = 12
WITHHELD_INSTALL = "YOUR_INSTALL_COMMAND"
USUAL_INSTALL_WORDS = "python3 -m uv pip install --quiet -e -r requirements.txt"


def shared_arguments(workspace: Workspace, options: RunOptions) -> tuple[list[str], list[str]]:
    """Return the arguments that come before a row's `--row NAME`, and those that come after it."""
    flags = ["--target", options.target.value]
    defaults = RunOptions()
    for name in ("device", "threads", "batch"):
        if getattr(options, name) != getattr(defaults, name):
            flags += [f"--{name}", str(getattr(options, name))]
    return ["pacebot", *_revision_arguments(workspace)], flags + _gate_arguments(workspace) + _install_arguments(
        workspace
    )


def row_argument(name: str) -> list[str]:
    return [f"--row={name}"] if name.startswith("-") else ["--row", name]


def _revision_arguments(workspace: Workspace) -> list[str]:
    sources = workspace.sources
    base, head = sources.base, sources.head
    if base is None:
        return ["record", str(head.commit)]
    if sources.repository is None:
        return ["compare", "--base-dir", str(base.folder), "--head-dir", str(head.folder)]
    if head.dirty:  # no commit holds it, so the head is again the working tree
        return ["compare", f"{base.commit:.{SHA_DIGITS}}"]
    return ["compare", str(base.commit), str(head.commit)]


def _gate_arguments(workspace: Workspace) -> list[str]:
    gate, base = workspace.sources.gate, workspace.sources.base
    if gate is None or gate.settings == workspace.checkouts[HEAD].settings:
        return []
    # The base is fetched anyway, while a fork may lack the target's tip.
    checkout = workspace.checkouts[BASE]
    as_base = base and base.folder is None and checkout.fallback_folder is None and checkout.settings == gate.settings
    return ["--config-from", f"{base.commit:.{SHA_DIGITS}}" if base and as_base else gate.commit]


def _install_arguments(workspace: Workspace) -> list[str]:
    """A workflow may expand a secret into the command, so it is given only if the workflows hold each of its words."""
    sources = workspace.sources
    if not sources.install:
        return []
    public = USUAL_INSTALL_WORDS
    if sources.repository:
        commits = [str(each.commit) for each in (sources.head, sources.gate) if each]
        public += run_git(
            sources.repository.root, "grep", "-hI", "-e", "", *commits, "--", "*.yml", "*.yaml", may_prompt=False
        ).stdout
    is_public = all(word in public for word in re.findall(r"\w+", sources.install))
    return ["--install", sources.install.strip() if is_public else WITHHELD_INSTALL]
