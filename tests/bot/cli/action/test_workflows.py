"""Lints the workflows that `pacebot init` writes, and runs them under act against Gitea."""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid

import pytest

from bot.cli.init import distribution
from bot.cli.init.scaffold import InitOptions, scaffold
from bot.settings.file import read_settings
from bot.store import data_branch
from bot.store.local import RESULTS, Store
from runners.git.repository import Repository
from tests.support.project import ROOT, SUBJECT, adapter, chain_model, rows
from tests.support.tools import program

ACTION = f"test/pacebot@{'a' * 40}"
OWN = InitOptions(
    "./",
    install="pip install --constraint constraints.txt .",
    coverage_command="scripts/test --cov --cov-report=lcov",
    coverage_file="coverage.lcov",
)
# GitHub's own actions need its servers. These do their part with git and a folder; each is its inputs and a script.
STAND_INS = {
    "checkout": (
        "ref path fetch-depth sparse-checkout persist-credentials",
        """mkdir -p "./$INPUT_PATH"; cd "./$INPUT_PATH"
        git init -q; git remote add origin "$ORIGIN"; commit=${INPUT_REF:-$GITHUB_SHA}
        if [ "$INPUT_FETCH_DEPTH" = 0 ]; then git fetch -q origin; else git fetch -q --depth=1 origin "$commit"; fi
        if [ -n "$INPUT_SPARSE_CHECKOUT" ]; then git sparse-checkout set "$INPUT_SPARSE_CHECKOUT"; fi
        git checkout -q "$(git rev-parse -q --verify "origin/$commit" || echo "$commit")" """,
    ),
    "cache/restore": ("path key restore-keys", "true"),
    "cache/save": ("path key", "true"),
    "upload-artifact": (
        "name path overwrite retention-days",
        """to=$STORE/$GITHUB_RUN_ID/$INPUT_NAME; rm -rf "$to"; mkdir -p "$STORE/$GITHUB_RUN_ID"
        cp -r "$(head -1 <<< "$INPUT_PATH")" "$to" """,
    ),
    "download-artifact": (
        "name pattern path run-id github-token",
        """from=$STORE/${INPUT_RUN_ID:-$GITHUB_RUN_ID}; mkdir "$INPUT_PATH"
        cp -r "$from"/${INPUT_PATTERN:-$INPUT_NAME/.} "$INPUT_PATH" """,
    ),
    "upload-pages-artifact": ("name path", 'cp -r "$INPUT_PATH" "$STORE/$INPUT_NAME"'),
    "deploy-pages": ("artifact_name", 'mv "$STORE/$INPUT_ARTIFACT_NAME" "$STORE/site"'),
}


def lint(folder, *more):
    for command in (
        [program("actionlint"), *more],
        [program("zizmor"), "--offline", "--quiet", ".github", *folder.glob("action.yml")],
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_this_repositorys_workflows_are_inits_and_pass_the_linters(project):
    files, _ = scaffold(Repository(project.root), OWN)
    assert all((ROOT / path).read_text() == text for path, text in files.items() if path.endswith(".yml"))
    shutil.copytree(ROOT / ".github", project.root / ".github")
    shutil.copy(ROOT / "action.yml", project.root)
    lint(project.root)


def test_init_finds_models_overwrites_nothing_and_its_workflows_pass_the_linters(project):
    (project.root / "my models").mkdir()
    chain_model(project.root / 'my models/ch"ain.onnx')
    project.commit()
    said = project.pacebot("init", "--action", ACTION).stdout
    assert 'require the status "pacebot"' in said and "General > Access" in said
    assert read_settings(project.root).subject.adapter == "onnxruntime"
    assert not (project.root / "pacebot_adapter.py").exists()
    assert [row.name for row in read_settings(project.root).row] == ['ch"ain']
    assert project.compare("HEAD").rows[0].accuracy == "passed"

    project.write({"pacebot.toml": "# mine", "requirements.txt": ""})
    flags = ["--id=gpu", "--target=cuda", "--shards=3", "--coverage-command=make 'a: b'", "--coverage-file=lcov.info"]
    assert "Kept pacebot.toml" in project.pacebot("init", "--action", ACTION, *flags).stdout
    assert (project.root / "pacebot.toml").read_text() == "# mine"
    assert "pip install -r requirements.txt" in (project.root / ".github/workflows/pacebot-gpu.yml").read_text()
    lint(project.root, "-ignore", 'label "gpu" is unknown')  # only a runner's owner can know its labels


def test_init_pins_the_clone_that_pacebot_was_installed_from_only_if_github_has_it(project, tmp_path, monkeypatch):
    commit, copy = project.commit({"a": ""}), f"./{distribution.VENDORED_PATH}"
    (notes := tmp_path / "site/pacebot-1.dist-info").mkdir(parents=True)
    (notes / "direct_url.json").write_text(json.dumps({"url": project.root.as_uri(), "dir_info": {}}))
    monkeypatch.syspath_prepend(notes.parent)
    monkeypatch.setattr(distribution, "PACEBOT_ROOT", notes.parent)
    for change, expected in (
        (("remote", "add", "origin", "/srv/pacebot"), copy),
        (("update-ref", "refs/remotes/origin/main", commit), copy),
        (("remote", "set-url", "origin", "git@github.com:test/pacebot.git"), f"test/pacebot@{commit}"),
        (("rm", "a"), copy),
        (("commit", "-m", "Never pushed"), copy),
    ):
        project.git(*change)
        assert distribution.action_reference(Repository(tmp_path)) == expected


def test_the_copy_of_the_action_is_committed_whole_and_passes_the_linters(project):
    project.write({".gitignore": "coverage/\n*.txt\nscripts\nbuild*\n"})
    assert (
        "Wrote .github/actions/pacebot/"
        in project.pacebot("init", "--action", f"./{distribution.VENDORED_PATH}").stdout
    )
    project.commit()
    committed = (
        project.git("ls-files", distribution.VENDORED_PATH).replace(f"{distribution.VENDORED_PATH}/", "").split()
    )
    assert {*committed} == {*distribution.action_files()} >= {"bot/measure/coverage/files.py", "locks/base.txt"}
    lint(project.root)


def test_init_refuses_an_action_that_is_not_pinned(project):
    done = project.pacebot("init", "--action", "test/pacebot@main")
    assert (done.returncode, "40 digits" in done.stderr, [*project.root.glob("[!.]*")]) == (2, True, [])


@pytest.fixture
def act(project, gitea, tmp_path):
    """Runs the workflows that an event starts. Every action that they use is a local folder, so nothing is fetched."""
    repository = gitea.create_repository(uuid.uuid4().hex)
    copy, places = tmp_path / "action", {}
    for name in ("bot", "launcher", "runners", "scripts", "templates"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "action.yml", copy)
    for name, (inputs, script) in STAND_INS.items():
        env = {f"INPUT_{each.upper().replace('-', '_')}": f"${{{{ inputs.{each} }}}}" for each in inputs.split()}
        steps = [{"shell": "bash", "run": script, "env": env}]
        described = {"inputs": {each: {} for each in inputs.split()}, "runs": {"using": "composite", "steps": steps}}
        (tmp_path / "actions" / name).mkdir(parents=True)
        (tmp_path / "actions" / name / "action.yml").write_text(json.dumps(described))

    def run(event_name, event, run_id, *flags, python=sys.executable):
        texts = "".join(path.read_text() for path in (copy / "action.yml", *project.root.glob(".github/workflows/*")))
        for name, commit in re.findall(r"uses: (actions/[\w-]+)[\w/]*@(\w+)", texts):
            places[f"{name}@{commit}"] = tmp_path / name
        (tmp_path / "event.json").write_text(json.dumps(event))
        env = {"GITHUB_REPOSITORY": repository, "GITHUB_API_URL": gitea.api_url, "GITHUB_SERVER_URL": gitea.url}
        env |= {"GITHUB_RUN_ID": run_id, "ORIGIN": f"{gitea.url}/{repository}.git", "STORE": tmp_path / "store"}
        command = [program("act"), event_name, "-e", tmp_path / "event.json", "-P", "ubuntu-latest=-self-hosted"]
        command += [
            *flags,
            "--action-offline-mode",
            "--no-cache-server",
            "--no-skip-checkout",
            "--container-daemon-socket",
            "-",
        ]
        command += ["--github-instance", gitea.url.removeprefix("http://"), "-s", f"GITHUB_TOKEN={gitea.token}"]
        command += [f"--env={name}={value}" for name, value in (env | {"PACEBOT_PYTHON": python}).items()]
        command += [f"--local-repository={name}={folder}" for name, folder in (places | {ACTION: copy}).items()]
        quiet = {"ACT_DISABLE_VERSION_CHECK": "1", "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "act")}
        outer = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | quiet
        done = subprocess.run(command, cwd=project.root, env=outer, capture_output=True, text=True)
        assert gitea.token not in done.stdout + done.stderr
        return done

    run.repository = repository
    return run


def test_from_a_pull_request_to_a_red_comment_and_through_accept_to_green(project, gitea, act):
    def api(method, path, token=None, **body):
        return gitea.call(method, f"/repos/{act.repository}/{path}", token, **body)

    def happens(*arguments):
        done = act(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return ours()

    def ours():
        statuses = api("GET", f"commits/{head}/status")["statuses"] or []  # Gitea adds its own, for the workflow files
        return [status["status"] for status in statuses if status["context"] == "pacebot"]

    project.start_with(adapter(run="time.sleep(0.01)"))
    assert project.pacebot("init", "--action", f"./{distribution.VENDORED_PATH}").returncode == 0
    project.commit()
    project.git("switch", "--create", "change")
    head = project.commit({"bench.py": adapter(run="time.sleep(0.02)")})
    project.git("push", gitea.push_url(act.repository), "main", "change")
    pull = gitea.open_pull_request(act.repository, "change")

    assert happens("pull_request", {"action": "opened", "pull_request": pull}, 41) == []
    run = {"id": 41, "workflow_id": 1, "event": "pull_request", "head_sha": head, "head_branch": "change"}
    run |= {"display_title": "Pull request #1 into main"}
    run |= {"head_repository": pull["head"]["repo"], "run_attempt": 1, "status": "in_progress", "conclusion": None}
    assert happens("workflow_run", {"action": "in_progress", "workflow_run": run}, 42) == ["pending"]
    run |= {"status": "completed", "conclusion": "success"}

    lost = act("workflow_run", {"action": "completed", "workflow_run": run}, 43, python="false")
    assert (lost.returncode, ours()) == (1, ["error"])

    assert happens("workflow_run", {"action": "completed", "workflow_run": run}, 44) == ["failure"]
    (report,) = api("GET", "issues/1/comments")
    assert "not recommended to merge" in report["body"]

    reviewer = gitea.create_user("reviewer")
    api("PUT", "collaborators/reviewer", permission="write")
    comment = api("POST", "issues/1/comments", reviewer, body="/pacebot accept tiny it now does twice the work")
    event = {"action": "created", "comment": comment, "issue": api("GET", "issues/1")}
    assert happens("issue_comment", event, 45) == ["success"]
    assert "**Accepted** by `reviewer`" in api("GET", f"issues/comments/{report['id']}")["body"]


@pytest.mark.zoo
def test_from_three_pushes_through_a_night_to_an_issue_its_acceptance_and_the_dashboard(project, gitea, act, tmp_path):
    def happens(name, event, *more):
        done = act(name, event | {"repository": {"full_name": act.repository, "default_branch": "main"}}, *more)
        assert done.returncode == 0, done.stdout + done.stderr
        data_branch.fetch(store.repository)

    def issues(state):
        return gitea.call("GET", f"/repos/{act.repository}/issues?state={state}")

    store = Store(tmp_path / "nowhere", Repository(project.root))
    project.git("remote", "add", "origin", f"{gitea.url}/{act.repository}.git")
    project.write({"pacebot.toml": SUBJECT + rows("tiny")})
    assert project.pacebot("init", "--action", ACTION).returncode == 0
    commits = ["0" * 40]
    for number, seconds in enumerate((0.01, 0.01, 0.02), 1):
        commits.append(project.commit({"bench.py": adapter(run=f"time.sleep({seconds})")}))
        project.git("push", gitea.push_url(act.repository), "main")
        happens("push", {"ref": "refs/heads/main", "before": commits[-2], "after": commits[-1]}, number)
    for number in (3, 1, 2):
        run = {"id": number, "workflow_id": 1, "event": "push", "head_sha": commits[number], "head_branch": "main"}
        run |= {"head_repository": {"full_name": act.repository}, "run_attempt": 1, "status": "completed"}
        happens("workflow_run", {"action": "completed", "workflow_run": run | {"conclusion": "success"}}, 10 + number)
    assert sorted(store.read(file.name).head.commit for file in store.files(RESULTS)) == sorted(commits[1:])

    happens("schedule", {}, 20)
    (issue,), (alert,) = issues("open"), store.alerts()
    assert (alert.bad, alert.issue, commits[3][:7] in issue["title"]) == (commits[3], issue["number"], True)
    assert ((tmp_path / "store/20/dashboard/index.html").exists(), (tmp_path / "store/site").exists()) == (True, False)

    text = "/pacebot accept tiny it now does twice the work"
    comment = gitea.call("POST", f"/repos/{act.repository}/issues/{issue['number']}/comments", body=text)
    happens("issue_comment", {"action": "created", "comment": comment, "issue": issue}, 21)
    assert issues("open") == []

    happens("workflow_dispatch", {"ref": "refs/heads/main"}, 22, "--var=PACEBOT_PAGES=true")
    assert ([alert.state for alert in store.alerts()], issues("open")) == (["accepted"], [])
    assert (tmp_path / "store/site/index.html").exists()
