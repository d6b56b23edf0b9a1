"""The report in a terminal: it fits, holds no markup, and says each thing once."""

import io
import re
from collections import Counter
from dataclasses import replace

import pytest
from rich.console import Console

from bot.core.formats.coverage_summary import Coverage, Totals, UncoveredLines
from bot.core.formats.result import Outcome, Pair, Settings, Status
from bot.judge.merge import merge
from bot.report import number_format, sensitivity, terminal
from tests.support.samples import BASE, CRASHED, HEAD, HEAD_ALONE, everything, record, result, row, side
from tests.support.terminal import too_wide

WIDTHS = [40, 60, 80, 120]


def shown(made, with_details=False, coverage=None, **options):
    console = Console(file=io.StringIO(), height=25, **{"width": 80, "force_terminal": False} | options)
    terminal.show_merged(merge([made], coverage=coverage), with_details, console)
    return console.file.getvalue()


def test_a_comparison_shows_its_rates_and_a_command_that_is_not_wrapped():
    name = "a-model-with-a-rather-long-name"
    text = shown(result(row(name, pairs=(Pair((0.008,), (0.01,)),) * 9)))
    assert any({"800.00", "1,000.00", "-20.00%", "PASSED", "🔴"} <= set(line.split()) for line in text.splitlines())
    assert f"pacebot compare 4b9d64c --row {name} --target cpu\n" in text


def test_slower_is_red_and_same_is_green():
    text = shown(everything(), force_terminal=True, color_system="standard", no_color=False)
    assert "\x1b[31m-13." in text
    assert "\x1b[32mPASSED" in text


def test_a_record_has_one_rate():
    text = shown(record(row(noise=0)))
    assert "800.00" in text
    assert "Diff" not in text


def test_markup_and_control_characters_stay_text():
    nasty = "[/bold][red]:smile:\x1b[2J\r"
    text = shown(result(row(nasty, head=replace(CRASHED, message=f"cause\n{nasty}x"))), width=200)
    assert r"[/bold][red]:smile:\x1b[2J\r" in text.splitlines()[3]
    assert not {"\x1b", "\r"} & set(text)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("with_details", [False, True])
def test_it_fits_with_every_number_whole_and_no_markup(width, with_details):
    made = result(*everything().rows, row("a-very-long-name-" * 6, -0.2), row("模型" * 20))
    text = shown(made, with_details, width=width)
    rates = {number_format.rate(rate) for each in made.rows for rate in (each.rate_head, each.rate_base)}
    assert too_wide(text, width) == []
    assert rates | {word for each in made.rows for word in number_format.difference(each).split()} <= set(text.split())
    assert not set("`|<#*") & set(text)
    assert ("Metrics" in text) == with_details


def test_no_sentence_is_printed_twice():
    sentences = re.split(r"(?<=\.) |\n", shown(everything(), width=1000))
    assert [sentence for sentence, count in Counter(filter(None, sentences)).items() if count > 1] == []


def test_what_follows_a_single_row_repeats_neither_its_name_nor_its_accuracy():
    text = shown(result(row("resnet", head=side(0.03), reproduce=())))
    assert (text.count("resnet"), text.upper().count("FAILED")) == (1, 1)
    assert "Accuracy: output logits has error 3e-02" in text


def test_rows_with_the_same_failure_share_one_log_and_one_command():
    text = shown(result(*(row(name, head=CRASHED, pairs=()) for name in "abc")))
    assert "❌ a, b, c\nThe head fails:\n" in text
    assert (text.count("SIGSEGV"), text.count("pacebot compare")) == (1, 1)
    assert text.endswith("\n    pacebot compare 4b9d64c --target cpu --row a --row b --row c\n")


@pytest.mark.parametrize(("suite", "chosen"), [(None, False), ("full", False), ("full", True)])
def test_the_commands_reproduce_every_one_of_many_rows(suite, chosen):
    names = [f"model{number}" for number in range(25)]
    text = shown(result(*(row(name, -0.2) for name in names), settings=Settings(suite=suite, has_chosen_rows=chosen)))
    assert sorted(re.findall(r"--(?:row|suite) (\S+)", text)) == ([suite] if suite and not chosen else sorted(names))


def test_a_command_that_names_the_head_says_how_to_check_a_fix():
    text = shown(result(row("a", -0.2, reproduce=("pacebot", "compare", BASE, HEAD))))
    assert f"Reproduce:\n    pacebot compare {BASE} {HEAD}\nTo check a fix in your working tree, leave out" in text


def unbuilt(name, log=""):
    return Outcome(Status.ERROR, f"The {name} did not build. `setup` exited with 2.{log}")


def test_a_failed_build_is_explained_once_with_its_log_unaltered():
    log = "\nmain.c:3: error: expected `;`"
    first = row("a", base=unbuilt("base", log), head=unbuilt("head", log), pairs=())
    second = row("b", base=unbuilt("base"), head=unbuilt("head"), pairs=())
    text = shown(result(first, second, unbuilt=("base", "head")))
    assert "The head did not build. setup exited with 2.\n    main.c:3: error: expected `;`\n" in text
    assert "The base failed to build in the same way." in text
    assert (text.count("did not build"), text.count("main.c")) == (1, 1)


def test_a_rows_own_failure_is_not_hidden_by_the_other_sides_failed_build():
    text = shown(result(row(base=unbuilt("base"), head=CRASHED, pairs=()), unbuilt=("base",)))
    assert (text.count("The base did not build"), text.count("SIGSEGV")) == (1, 1)


def test_a_base_that_fails_alone_is_mentioned_once():
    assert shown(result(row(base=CRASHED, pairs=HEAD_ALONE))).count("base fails") == 1


@pytest.mark.parametrize("width", WIDTHS)
def test_coverage_is_rendered(width):
    totals = {"base": Totals(2, 8, 2), "head": Totals(2, 9, 6), "changed": Totals(1, 1, 4)}
    coverage = Coverage(base_commit=BASE, head_commit=HEAD, gaps=(UncoveredLines("a|b.py", ((3, 6),)),), **totals)
    text = shown(result(row()), coverage=coverage, width=width)
    assert "Coverage 60.00% (-20.00%)" in text
    assert {"a|b.py", "3-6"} <= set(text.split())
    assert (too_wide(text, width), set("`<*") & set(text)) == ([], set())


@pytest.mark.parametrize("width", WIDTHS)
def test_the_noise_table_fits_and_explains_an_unmeasured_row_below_it(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    made = result(row("torchvision-inceptionv3_fp16", count=14), row("[red]b", head=CRASHED, pairs=()))
    sensitivity.show(made, {"torchvision-inceptionv3_fp16": [2.5]})
    text = capsys.readouterr().out
    assert too_wide(text, width) == []
    assert {"2.5", "(250", "[red]b"} <= set(text.split())
    assert "Could not measure [red]b: The worker was killed by SIGSEGV." in " ".join(text.split())
