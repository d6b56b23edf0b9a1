"""`pacebot publish`: result files in, a pull request's comment and commit status out."""

import os
from pathlib import Path
from typing import Annotated

import typer


def publish(
    results: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Result files: every shard and target.")],
    pr: Annotated[int, typer.Option("--pr", min=1, metavar="N", help="The pull request's number.")],
    name: Annotated[
        str | None, typer.Option("--id", metavar="NAME", help="Keeps this comment and status apart from another's.")
    ] = None,
) -> None:
    """Put the report on a pull request, as one comment and a commit status.

    GITHUB_TOKEN, GITHUB_REPOSITORY and GITHUB_API_URL come from the environment.
    """
    from bot import github, merge, publishing, resultfile  # a machine that only measures need not have PyGithub

    table = merge.merge([resultfile.read(path) for path in results])
    access = github.Access.from_environment(os.environ)
    typer.echo(publishing.publish(table, github.PullRequest(access, pr), name))
