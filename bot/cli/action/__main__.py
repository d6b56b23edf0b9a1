"""Runs one phase of action.yml: `python -m bot.cli.action PHASE`, with the action's inputs in the environment."""

from collections.abc import Callable
from contextlib import nullcontext

import typer

from bot.cli import main
from bot.cli.action import measure_change, nightly_steps, report_run, run_slash_command, store_results
from bot.cli.action.job import Job
from bot.core.errors import UserError
from bot.core.progress import show_progress

CHANGES, NIGHTS = ("pull_request", "merge_group", "push"), ("schedule", "workflow_dispatch")
# The input `step`, then the triggering event, then the phase of action.yml, give the function to run.
STEPS: dict[str, dict[tuple[str, ...], dict[str, Callable[[Job], None]]]] = {
    "measure": {CHANGES: {"plan": measure_change.plan, "measure": measure_change.measure}},
    "coverage": {CHANGES: {"plan": measure_change.plan, "measure": measure_change.coverage}},
    "nightly": {NIGHTS: {"plan": nightly_steps.plan, "measure": nightly_steps.measure}},
    "report": {
        ("workflow_run",): {"receive": report_run.receive, "finish": report_run.finish},
        ("issue_comment",): {"receive": run_slash_command.receive, "finish": run_slash_command.finish},
    },
    "record": {
        ("workflow_run",): {"receive": store_results.receive_push, "finish": store_results.store_push},
        NIGHTS: {"receive": store_results.receive_night, "finish": store_results.store_night},
    },
    "issues": {NIGHTS: {"publish": nightly_steps.issues}},
    "dashboard": {NIGHTS: {"publish": nightly_steps.dashboard}},
}
WAITS = {"receive": "Reading the run's state", "finish": "Publishing the result"}  # the others show their own progress
USUAL_WAIT_SECONDS = 10


def run_phase(phase: str, job: Job) -> None:
    if (step := job.input("step")) not in STEPS:
        raise UserError(f"The input `step` is '{step}'. Use one of: {', '.join(STEPS)}.")
    by_event = {event: phases for events, phases in STEPS[step].items() for event in events}
    if job.event_name not in by_event:
        raise UserError(f"The step `{step}` runs on {', '.join(by_event)}, not on {job.event_name}. Change `on:`.")
    with show_progress(WAITS[phase], USUAL_WAIT_SECONDS) if phase in WAITS else nullcontext():
        by_event[job.event_name][phase](job)


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def action(phase: str) -> None:
    run_phase(phase, Job())


if __name__ == "__main__":
    main.main(app)
