"""Makes each side ready to run: builds it with `setup`, and gives it its Python, variables and wrapper."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from bot.core.progress import Progress
from bot.measure.builds import Builder
from bot.plan.workspace import BASE, HEAD, SideCheckout, Workspace
from runners import standalone
from runners.errors import SetupError
from runners.host.caches import cache_root
from runners.process.launch import Launch, docker_flags, subject_environment
from runners.subjects import placeholders
from runners.subjects.builds import trim_builds
from runners.subjects.environments import (
    activate_layer,
    create_layer,
    has_packages,
    holds_local_code,
    make_environment,
)
from runners.subjects.pins import differing_pins


@contextmanager
def provisioned(workspace: Workspace, progress: Progress) -> Iterator[Workspace]:
    """A side whose `setup` fails gets a `build_failure`, which fails its rows but does not stop the run."""
    with ExitStack() as builds_in_use:
        checkouts = workspace.checkouts
        # A folder that the user gave is already built.
        copies = [checkout for checkout in checkouts.values() if checkout.side.is_copy]
        for checkout in copies:
            _copy_fallback_scripts(checkout)
        if any(checkout.subject.setup for checkout in copies):
            checkouts = Builder(workspace, partial(_make_launch, workspace), progress, builds_in_use).build_all()
            trim_builds()
        installed = _install_environments(workspace, progress) if workspace.sources.install else {}
        ready = {side: _make_runnable(workspace, checkout, installed.get(side)) for side, checkout in checkouts.items()}
        yield replace(workspace, checkouts=ready)


def _copy_fallback_scripts(checkout: SideCheckout) -> None:
    """Copy the files that the other side's settings name, so that a script finds this side's code beside it."""
    for word in (*checkout.subject.setup, *checkout.subject.row_arguments) if checkout.fallback_folder else ():
        name = Path(word.removeprefix("{checkout}/"))
        source, own = Path(checkout.fallback_folder or "", name), checkout.folder / name
        if os.path.isfile(source) and not (os.path.lexists(own) or ".." in name.parts):  # noqa: PTH113 - Path.is_file raises on long text
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, own)


def _make_launch(workspace: Workspace, checkout: SideCheckout, folder: Path) -> Launch:
    values = workspace.placeholder_values(checkout.side.name, folder)
    inherited = defaultdict(str, subject_environment())
    env = {
        name: placeholders.fill(Template(text).safe_substitute(inherited), values)
        for name, text in checkout.subject.env.items()
    }
    repository = workspace.sources.repository
    given = [each.folder for each in workspace.checkouts.values() if not each.side.is_copy]
    read = [standalone.FOLDER, *([repository.root] if repository else [])]
    docker = docker_flags([workspace.scratch, cache_root(), *given], read)
    wrapper = placeholders.fill_arguments(checkout.subject.wrapper, values, docker=docker)
    return checkout.guard.redirect_search_paths(Launch(folder, env, wrapper))


def _make_runnable(workspace: Workspace, checkout: SideCheckout, installed: Path | None) -> SideCheckout:
    launch = _make_launch(workspace, checkout, checkout.folder)
    layer = checkout.build.layer if checkout.build and has_packages(checkout.build.layer) else None
    if layer:
        launch = activate_layer(launch, layer)
    python = _configured_python(workspace, checkout) or (str(installed) if installed else None)
    if python and os.sep in python and not launch.wrapper:  # so that a command's `python` is this one
        launch = launch.with_first_on_path(Path(python).parent)
    if checkout.may_bypass_import_hook(launch):  # a layer starts the hook however its Python is called
        launch = create_layer(launch, workspace.scratch / f"{checkout.side.name}-layer")
    launch = checkout.guard.with_import_hook(launch, layer)
    return replace(checkout, side=replace(checkout.side, launch=launch, python=python))


def _configured_python(workspace: Workspace, checkout: SideCheckout) -> str | None:
    """Resolve the `python` setting. Without `setup`, an environment that git ignores is the working tree's."""
    side, folder = checkout.side.name, checkout.folder
    python = placeholders.fill(checkout.subject.python or "", workspace.placeholder_values(side, folder))
    if os.sep not in python:
        return python or None
    python = os.path.expanduser(python)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    return str((None if checkout.subject.setup else workspace.locate(side, python)) or folder / python)


def _install_environments(workspace: Workspace, progress: Progress) -> dict[str, Path]:
    """Run the install command in a new environment for each side, and return their Pythons.

    The sides get one each even if their pins agree. In a shared one, a command that installs the checkout would give
    both the same code.
    """
    install, scratch, head = workspace.sources.install or "", workspace.scratch, workspace.checkouts[HEAD].folder
    pythons: dict[str, Path] = {}
    for side, checkout in reversed(workspace.checkouts.items()):
        if checkout.subject.python:
            continue
        folder = checkout.folder
        progress.doing(f"Installing the {side}'s dependencies")
        try:
            pythons[side] = make_environment(install, folder, scratch / f"{side}-environment")
        except SetupError:
            if HEAD in pythons and differing_pins(folder, head) and not holds_local_code(pythons[HEAD]):
                pythons[side] = pythons[HEAD]  # for example, the head adds the file that `install` reads
            elif side == BASE and checkout.predates_pacebot:
                pythons[side] = make_environment("true", folder, scratch / "bare-environment")
            else:
                raise
    return pythons
