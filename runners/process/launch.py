"""Describes how a subject's processes start: the working directory, the environment and a wrapper such as Docker."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runners import standalone

TOKEN_VARIABLES = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
)
SHORTEST_TOKEN = 16  # a shorter value could be part of any path
# If a git hook started us, these would point a subject's git commands at the user's own tree.
GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
STARTUP = standalone.FOLDER / "startup"  # on PYTHONPATH, its sitecustomize.py guards a Python's imports


@dataclass(frozen=True)
class Launch:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)  # on top of Pacebot's own
    wrapper: tuple[str, ...] = ()
    python_path: str = ""  # goes before whatever PYTHONPATH holds, in a container too

    def with_env(self, env: Mapping[str, str]) -> "Launch":
        return replace(self, env={**self.env, **env})

    def with_defaults(self, env: Mapping[str, str]) -> "Launch":
        return replace(self, env={**env, **self.env})

    def with_threads(self, count: int) -> "Launch":
        """Sizes the thread pools of numerical libraries, which would otherwise count all the machine's cores."""
        return self.with_defaults(dict.fromkeys(THREAD_COUNT_VARIABLES, str(count)))

    def arguments(self, command: Sequence[str]) -> list[str]:
        """Returns the command line. A container inherits no folder or variables, so a shell inside it sets them."""
        if not self.wrapper:
            return list(command)
        exports = [f"export {shlex.quote(f'{name}={value}')}" for name, value in self.env.items()]
        if self.python_path:
            exports.append(f'export PYTHONPATH={shlex.quote(self.python_path)}"${{PYTHONPATH:+:$PYTHONPATH}}"')
        script = " && ".join([f"cd {shlex.quote(str(self.folder))}", *exports, 'exec "$@"'])
        return [*self.wrapper, "sh", "-c", script, "sh", *command]

    def environment(self) -> dict[str, str]:
        """Returns the outermost process's environment. A wrapper gets Pacebot's, since it runs on the host."""
        if self.wrapper:
            return subject_environment()
        env = subject_environment() | dict(self.env)
        if self.python_path:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [self.python_path, env.get("PYTHONPATH")]))
        return env

    def with_first_on_path(self, folder: Path) -> "Launch":
        return self.with_env({"PATH": f"{folder}{os.pathsep}{self.environment().get('PATH', os.defpath)}"})


def subject_environment() -> dict[str, str]:
    """Returns Pacebot's environment without any variable that holds a token, and with PYTHONPATH made absolute."""
    secrets = [os.environ[name] for name in TOKEN_VARIABLES if len(os.environ.get(name, "")) >= SHORTEST_TOKEN]
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in TOKEN_VARIABLES + GIT_LOCATION_VARIABLES and not any(secret in value for secret in secrets)
    }
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    return env


def docker_flags(written: Sequence[Path], read: Sequence[Path]) -> list[str]:
    """Returns the flags for `docker run`: mounts at the same paths, standard input, and a user that we can signal."""
    modes = dict.fromkeys(read, ":ro") | dict.fromkeys(written, "")
    volumes = [f"--volume={folder}:{folder}{mode}" for folder, mode in modes.items()]
    return ["--interactive", f"--user={os.getuid()}:{os.getgid()}", *volumes]
