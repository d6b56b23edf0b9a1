"""What an import tells the user: what it read, what it left out, and how pull requests are judged."""

from collections.abc import Sequence
from pathlib import Path

from bot import rendering
from bot.importing.intake import Intake
from bot.merge import alone
from bot.story import tell


def summary(paths: Sequence[Path], intakes: Sequence[Intake]) -> str:
    template = rendering.plain_text().get_template("import.txt.j2")
    return "\n".join(
        template.render(
            path=path,
            intake=intake,
            entries=[entry for table in intake.contents.tables for entry in table],
            stories=[tell(alone(result)) for result in intake.judged],
        )
        for path, intake in zip(paths, intakes, strict=True)
    )
