"""From each side's files to a side that can run: built by `setup`, and with its Python, variables and wrapper."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from string import Template

from bot.progress import Progress
from bot.settings import FILE_NAME
from bot.workspace import BASE, HEAD, Tree, Workspace
from runners import placeholders, worker
from runners.builds import find_build, trim_builds
from runners.caches import cache_root
from runners.environments import holds_local_code, make_environment
from runners.errors import SetupError, WorkerError
from runners.launch import Launch, docker_flags, subject_environment
from runners.pins import differing_pins


@contextmanager
def provisioned(workspace: Workspace, progress: Progress) -> Iterator[Workspace]:
    """A side whose `setup` fails has a `failure`, which costs its rows and not the run."""
    with ExitStack() as builds_in_use:
        trees = dict(workspace.trees)
        for side, tree in trees.items():
            if tree.side.scratch:  # a folder that the user gave is already built
                _borrow_scripts(tree)
                trees[side] = _built(workspace, tree, progress, builds_in_use) if tree.subject.setup else tree
        if any(tree.subject.setup for tree in trees.values()):
            trim_builds()
        installed = _installed(workspace) if workspace.sources.install else {}
        ready = {side: _ready(workspace, tree, installed.get(side)) for side, tree in trees.items()}
        yield replace(workspace, trees=ready)


def side_values(workspace: Workspace, side: str, checkout: Path) -> dict[str, str]:
    """For the placeholders that every setting has."""
    version = workspace.sources.base if side == BASE else workspace.sources.head
    return {"checkout": str(checkout), "commit": (version and version.commit) or "", "side": side}


def _borrow_scripts(tree: Tree) -> None:
    """Borrowed settings come with the files that they name. A copy, so that a script finds this side's code."""
    for word in (*tree.subject.setup, *tree.subject.row_words) if tree.lender else ():
        name = Path(word.removeprefix("{checkout}/"))
        source, own = Path(tree.lender or "", name), tree.side.checkout / name
        if os.path.isfile(source) and not (os.path.lexists(own) or ".." in name.parts):  # noqa: PTH113 - any text
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, own)


def _built(workspace: Workspace, tree: Tree, progress: Progress, in_use: ExitStack) -> Tree:
    side, subject, files = tree.side.name, tree.subject, tree.side.checkout
    texts = [*subject.setup, *subject.wrapper, *subject.env.values()]
    recipe = [subject.setup, subject.wrapper, subject.env, side if "side" in placeholders.names_in(*texts) else None]
    build = find_build(side_values(workspace, side, files)["commit"], recipe, files, FILE_NAME)
    in_use.enter_context(build.in_use())
    with build.alone():
        if build.is_finished:
            progress.log(f"The {side} is already built")
            build.touch()
        else:
            progress.log(f"Building the {side}; its log is {build.log}")
            values = side_values(workspace, side, build.checkout)
            command, launch = placeholders.fill_words(subject.setup, values), _launch(workspace, tree, build.checkout)
            try:
                build.make(files, command, launch, subject.setup_timeout, side)
            except WorkerError as error:
                log = error.output.replace(f"{build.checkout}/", "")
                return replace(tree, failure=f"The {side} did not build. {error}\n{log}".strip())
    return replace(tree, side=replace(tree.side, launch=Launch(build.checkout)))


def _launch(workspace: Workspace, tree: Tree, checkout: Path) -> Launch:
    values, inherited = side_values(workspace, tree.side.name, checkout), defaultdict(str, subject_environment())
    env = {
        name: placeholders.fill(Template(text).safe_substitute(inherited), values)
        for name, text in tree.subject.env.items()
    }
    repository = workspace.sources.repository
    given = [each.side.checkout for each in workspace.trees.values() if not each.side.scratch]
    read = [Path(worker.__file__).parent, *([repository.root] if repository else [])]
    docker = docker_flags([workspace.scratch, cache_root(), *given], read)
    return Launch(checkout, env, placeholders.fill_words(tree.subject.wrapper, values, docker=docker))


def _ready(workspace: Workspace, tree: Tree, installed: Path | None) -> Tree:
    launch = _launch(workspace, tree, tree.side.checkout)
    python = _own_python(workspace, tree) or (str(installed) if installed else None)
    if python and os.sep in python and not launch.wrapper:  # so that a command's `python` is this one
        path = launch.env.get("PATH", os.environ.get("PATH", os.defpath))
        launch = launch.with_env({"PATH": f"{Path(python).parent}{os.pathsep}{path}"})
    return replace(tree, side=replace(tree.side, launch=launch, python=python))


def _own_python(workspace: Workspace, tree: Tree) -> str | None:
    """Without `setup`, an environment that git ignores is the working tree's, as any such file is."""
    side, checkout = tree.side.name, tree.side.checkout
    python = placeholders.fill(tree.subject.python or "", side_values(workspace, side, checkout))
    if os.sep not in python:
        return python or None
    python = os.path.expanduser(python)  # noqa: PTH111 - this one leaves an unknown user alone
    return str((None if tree.subject.setup else workspace.locate(side, python)) or checkout / python)


def _installed(workspace: Workspace) -> dict[str, Path]:
    """Even if the pins agree: in a shared one, a command that installs the checkout would give both the same code."""
    install, scratch, head = workspace.sources.install or "", workspace.scratch, workspace.trees[HEAD].side.checkout
    pythons: dict[str, Path] = {}
    for side, tree in reversed(workspace.trees.items()):
        if tree.subject.python:
            continue
        checkout = tree.side.checkout
        try:
            pythons[side] = make_environment(install, checkout, scratch / f"{side}-environment")
        except SetupError:
            if HEAD in pythons and differing_pins(checkout, head) and not holds_local_code(pythons[HEAD]):
                pythons[side] = pythons[HEAD]  # as when the head adds the file that the command reads
            elif side == BASE and _predates_pacebot(tree):
                pythons[side] = make_environment("true", checkout, scratch / "bare-environment")
            else:
                raise
    return pythons


def _predates_pacebot(tree: Tree) -> bool:
    if tree.subject.command or tree.subject.is_built_in:
        return tree.lender is not None
    return not (tree.side.checkout / tree.subject.adapter).is_file()
