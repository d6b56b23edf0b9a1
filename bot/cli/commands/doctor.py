"""Defines `pacebot doctor`, which checks this machine and the compiler's kernels."""

from typing import Annotated

import typer

from bot.cli.commands import flags
from bot.core.formats.result import Verdict
from runners.host.machine import Target


def doctor(
    target: Annotated[Target | None, typer.Option(case_sensitive=False, help="Check only this target.")] = None,
    device: flags.Device = 0,
) -> None:
    """Check this machine and the bundled compiler's kernels.

    Lists the targets that can be used, and compares each family of kernels with onnxruntime on each of them. Exits 1 if
    a kernel is wrong or crashes, and 2 if git, the cache or the target cannot be used.
    """
    from bot.cli.doctor.checks import check_prerequisites, check_target
    from bot.cli.doctor.host import check_host
    from bot.cli.doctor.installation import check_installation
    from bot.cli.doctor.reproduce import check_reproduce
    from bot.core.console import print_text
    from bot.core.progress import show_progress
    from bot.report.rendering import plain_text
    from runners.profiling.samplers import check_samplers

    prerequisites, targets = check_prerequisites(), [target] if target else list(Target)
    with show_progress("Checking this machine", 30) as progress:
        found = [] if prerequisites.cache_error else [check_target(each, device, progress.doing) for each in targets]
        samplers = check_samplers()
        reproduce = check_reproduce() if prerequisites.git else None
    template = plain_text().get_template("cli/doctor.txt.j2")
    checks = {"prerequisites": prerequisites, "host": check_host(), "installation": check_installation()}
    print_text(template.render(checks, samplers=samplers, reproduce=reproduce, targets=found))
    if any(each.failures or each.crashed for each in found):
        raise typer.Exit(Verdict.FAIL.exit_status)
    # The first target is the one that was named, or else the CPU.
    if not prerequisites.git or not found or found[0].unusable_reason:
        raise typer.Exit(Verdict.ERROR.exit_status)
