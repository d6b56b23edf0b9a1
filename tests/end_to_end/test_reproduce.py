"""Takes the Reproduce command from a report, and types it into a shell in a fresh clone with empty caches."""

import os
import re
import subprocess
import sys
import uuid
from dataclasses import replace

import pytest

from bot.core.formats import result_file
from bot.core.progress import show_progress
from bot.measure.run import run
from bot.plan import reproduce
from bot.plan.rows import RunOptions
from bot.plan.sources import from_revisions
from bot.plan.workspace import open_workspace
from bot.report import markdown, rendering
from tests.support import tools
from tests.support.project import Project, rows, says, wait_until

ODD_NAMES = ["it's [odd] *", "=ls", "-x", "a  b!c", "$(x) `y` ~ #z", "BM<int, 2>/{a,b}", "tab\t'\\!", "né\u00a0\u200b"]
SHELLS = ["bash", pytest.param("zsh", marks=pytest.mark.slow)]


def shell_named(name):
    return [tools.program("zsh"), "-f"] if name == "zsh" else ["bash", "--norc"]


def line_of(result):
    return re.search(r"\*\*Reproduce:\*\* (`+)(pacebot .*)\1", markdown.single_result_comment(result))[2]


def type_in(folder, line, shell="bash"):
    """Returns the process, and the result if there is one."""
    home = folder.parent / uuid.uuid4().hex
    script = f'pacebot() {{ {sys.executable} -P -m bot "$@" --json {home}/result.json; }}\n{line}'
    env = os.environ | {"PACEBOT_CACHE": str(home)}
    done = subprocess.run([*shell_named(shell), "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done, result_file.read(home / "result.json") if (home / "result.json").exists() else None


def assert_repeats(first, folder, shell="bash"):
    done, again = type_in(folder, line_of(first), shell)
    assert done.returncode == 1, done.stdout + done.stderr
    facts = [
        (one.base.commit, one.head.commit, [(x.name, x.definition, x.gate, x.speed, x.rate_change) for x in one.rows])
        for one in (first, again)
    ]
    assert facts[0] == facts[1]


def benchmark(seconds):
    return {"bench.sh": says(seconds)}


def settings(name="a", top=""):
    return {"pacebot.toml": f'{top}\n[subject]\ncommand = ["bash", "bench.sh"]\n{rows(name)}'}


def measure(project, *revisions, config_from=None, install=None):
    sources = replace(from_revisions(project.root, revisions, config_from), install=install)
    with show_progress() as progress:
        return run(sources, RunOptions(), progress)


def fresh_clone(project, url, *options):
    project.git("clone", *options, url, folder := project.root.with_name(uuid.uuid4().hex))
    return folder


@pytest.mark.parametrize("shell", SHELLS)
def test_an_interactive_shell_reads_every_name_back(shell):
    words = [*ODD_NAMES, "pip install a\npip install 'b>1' # !\n"]
    line = rendering.plain_text().filters["command"](["printf", "%s\\0", *words])
    env = os.environ | {"HISTFILE": os.devnull, "LC_ALL": "C.UTF-8"}
    command = [*shell_named(shell), "-i"]
    done = subprocess.run(command, input=f"{line}\n", env=env, capture_output=True, text=True, start_new_session=True)
    assert done.stdout.split("\0")[:-1] == words


def test_a_shallow_clone_of_the_target_branch_measures_the_pull_request(project):
    project.commit(benchmark(1) | settings("=a b!") | {"docs/page": ""})
    project.git("switch", "--create", "feature")
    head = project.commit(benchmark(2) | settings("=a b!", 'threshold = "90%"'))
    project.git("switch", "main")
    project.commit(settings("=a b!", 'threshold = "7%"'))
    first = measure(project, f"main...{head}", config_from="main")
    project.commit(settings("renamed"))
    assert_repeats(first, fresh_clone(project, project.root.as_uri(), "--depth=1", "--origin=hub") / "docs")


@pytest.mark.parametrize(
    ("install", "is_shown"),
    [
        ("pip install -r requirements.txt", True),
        ("pip install 'torch==2.9' \\\n  -r ci/pins.txt", True),
        ("pip install torch -i https://ghp_ab12cd@pins", False),
        ("ci=hunter2 pip install torch", False),
    ],
)
def test_an_install_command_is_shown_only_if_it_can_hold_no_secret(project, install, is_shown):
    workflow = 'install: "pip install \\u0027torch==2.9\\u0027 -r ci/pins.txt -i https://${{ secrets.PIP }}@pins"'
    head = project.commit(benchmark(1) | settings() | {".github/workflows/pacebot.yml": workflow})
    with open_workspace(replace(from_revisions(project.root, [head, head]), install=f"{install}\n")) as workspace:
        flags = reproduce.shared_arguments(workspace, RunOptions())[1]
    assert flags[-2:] == ["--install", install if is_shown else reproduce.WITHHELD_INSTALL]


@pytest.mark.slow
def test_each_side_gets_its_own_pinned_dependencies(project):
    install = 'test -f pins.txt\ncp pins.txt "$VIRTUAL_ENV/bin/dependency"\nchmod +x "$VIRTUAL_ENV/bin/dependency"\n'
    workflow = {".github/workflows/pacebot.yml": install, "bench.sh": "dependency"}
    base = project.commit(settings() | workflow | {"pins.txt": says(1)})
    first = measure(project, base, project.commit({"pins.txt": says(2)}), install=install)
    assert_repeats(first, fresh_clone(project, project.root.as_uri(), "--depth=1"), "zsh")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (f"--install {reproduce.WITHHELD_INSTALL}", "which is `install` in the workflow"),
        ("--install 'absent-tool sync'", "Give this machine what the install command needs"),
        ("--target rocm --device 99", "or use --target cpu"),
        ("--target cuda --device 99", "--target cpu"),
    ],
)
def test_what_this_machine_lacks_is_said_with_the_way_out(project, flags, advice):
    head = project.commit(benchmark(1) | settings())
    done, _ = type_in(project.root, f"pacebot compare {head} {head} --row a {flags}")
    assert (done.returncode, advice in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_forks_pull_request_on_gitea(project, gitea):
    """The slowdown is in a submodule with a relative URL. Then the test merge is measured, and the head is replaced."""
    name = uuid.uuid4().hex
    upstream, library = (gitea.create_repository(f"{name}{end}") for end in ("", "-library"))
    inner = Project(project.root / "library")
    inner.root.mkdir()
    inner.git("init", "--initial-branch=main")
    fast, slow = inner.commit(benchmark(1)), inner.commit(benchmark(2))
    inner.git("push", gitea.push_url(library), "main")
    inner.git("checkout", fast)
    modules = f'[submodule "library"]\npath = library\nurl = ../{name}-library.git\n'
    base = project.commit(settings() | {"bench.sh": "bash library/bench.sh", ".gitmodules": modules})
    project.git("push", gitea.push_url(upstream), "main")
    wait_until(lambda: not gitea.call("GET", f"/repos/{upstream}")["empty"])

    token = gitea.create_user(author := f"u{name[:9]}")
    fork = gitea.call("POST", f"/repos/{upstream}/forks", token, name=name)["full_name"]
    project.git("switch", "--create", "feature")
    inner.git("checkout", slow)
    head = project.commit()
    project.git("push", gitea.push_url(fork), "feature")
    wait_until(lambda: len(gitea.call("GET", f"/repos/{fork}/branches")) == 2)
    gitea.call("POST", f"/repos/{upstream}/pulls", token, title="A change", head=f"{author}:feature", base="main")
    url, first = f"{gitea.url}/{upstream}.git", measure(project, base, head)
    wait_until(lambda: head in project.git("ls-remote", url))
    assert_repeats(first, fresh_clone(project, url, "--origin=hub"))

    # Gitea keeps no test merge, so one is planted as GitHub would keep it.
    merge = project.git("commit-tree", f"{head}^{{tree}}", "-p", base, "-p", head, "-m", "Merge")
    mirror = fresh_clone(project, url, "--bare")
    project.git("push", mirror, f"{merge}:refs/pull/1/merge")
    copy = Project(fresh_clone(project, url, "--single-branch"))
    copy.git("remote", "add", "mirror", mirror)
    assert_repeats(measure(project, base, merge), copy.root)

    project.git("commit", "--amend", "--message", "Reworded")
    project.git("push", "--force", gitea.push_url(fork), "feature")
    wait_until(lambda: head not in project.git("ls-remote", url))
    assert_repeats(first, fresh_clone(project, url, "--depth=1"))


@pytest.mark.slow
def test_a_private_repository_takes_the_users_credentials_and_never_shows_them(project, gitea):
    private = gitea.create_repository(uuid.uuid4().hex, private=True)
    base, head = project.commit(benchmark(1) | settings()), project.commit(benchmark(2))
    project.git("push", gitea.push_url(private), f"{base}:refs/heads/main", f"{head}:refs/heads/feature")
    first = measure(project, base, head)
    copy = Project(fresh_clone(project, gitea.push_url(private), "--single-branch"))
    for login in "", f"{gitea.token[::-1]}@", f"me:{gitea.token[::-1]}@":
        copy.git("remote", "set-url", "origin", gitea.url.replace("://", f"://{login}") + f"/{private}.git")
        done, _ = type_in(copy.root, line_of(first))
        assert (done.returncode, gitea.token[::-1] in done.stdout + done.stderr) == (2, False)
        assert f"run `git fetch origin {head}`" in done.stderr
    copy.git("remote", "set-url", "origin", gitea.push_url(private))
    assert_repeats(first, copy.root)
    assert not any(gitea.token in path.read_text() for path in copy.root.glob(".pacebot/**/*.json"))
