"""python -m bot.action STEP, with action.yml's inputs in the environment."""

import typer

from bot import cli
from bot.action import measuring, obeying, reporting
from bot.action.job import Job
from bot.errors import UserError

UNTRUSTED = {"plan": measuring.plan, "measure": measuring.measure, "coverage": measuring.coverage}
TRUSTED = {
    ("receive", "workflow_run"): reporting.receive,
    ("finish", "workflow_run"): reporting.finish,
    ("receive", "issue_comment"): obeying.receive,
    ("finish", "issue_comment"): obeying.finish,
}


def take(step: str, job: Job) -> None:
    if job.input("step") not in ("measure", "coverage", "report"):
        raise UserError(f"The input `step` is '{job.input('step')}'. Use measure, coverage or report.")
    if not (function := UNTRUSTED.get(step) or TRUSTED.get((step, job.event_name))):
        raise UserError(f"Pacebot reports on workflow_run and issue_comment, not on {job.event_name}. Change `on:`.")
    function(job)


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def action(step: str) -> None:
    take(step, Job())


if __name__ == "__main__":
    cli.main(app)
