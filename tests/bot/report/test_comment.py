"""The comment as a reader sees it, rendered by GitHub's own markdown library."""

import shlex
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import cmarkgfm
import pytest
import typer
from cmarkgfm.cmark import Options
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from bot.cli.commands.report import report as report_command
from bot.core.formats import result_file
from bot.core.formats.result import (
    Behind,
    Check,
    Gate,
    Machine,
    Metric,
    Outcome,
    OutputError,
    Pair,
    PlannedRow,
    Revision,
    Settings,
    Shard,
    Status,
)
from bot.judge.merge import merge
from bot.report import markdown
from tests.support.samples import (
    CRASHED,
    HEAD_ALONE,
    costs,
    everything,
    exact,
    kernel,
    record,
    result,
    row,
    row_with_metrics,
    side,
    slower_depthwise,
)


class Page(HTMLParser):
    """`prose` is the text outside code, where a name could ping or link; `rows` are the tables' cells."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.rows, self.codes, self.text, self.prose = Counter(), [], [], "", ""
        self.open = set()
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, _):
        self.tags[tag] += 1
        self.open.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.open.discard(tag)

    def handle_data(self, data):
        self.text += data
        if "code" in self.open:
            self.codes.append(data)
        else:
            self.prose += data
        if self.open & {"td", "th"}:
            self.rows[-1][-1] += data


def above_the_fold(made):
    return Page(markdown.single_result_comment(made).split("<details")[0])


def test_the_verdict_comes_first_then_the_cause_and_the_command():
    slow = replace(slower_depthwise(), batch=64, pairs=(Pair((0.01,), (0.0115,)),) * 9)
    page = above_the_fold(result(slow, row("a"), row("known", base=side(0.1), head=side(0.1))))
    assert page.text.startswith(
        "This build is not recommended to merge 🔴\n1 of 3 models is slower. Accuracy: 2 passed, 1 known failure."
    )
    assert page.rows == [
        ["Test", "Batch", "Rate new f513f2a", "Rate old 4b9d64c", "Diff", "Compare"],
        ["slim-mobilenet", "64", "5,565.22", "6,400.00", "-13.04% ±0.1", "🔴"],
    ]
    assert page.text.endswith(
        "Where: 2 depthwise convolutions take 1.5 ms longer, all of the loss; the largest is Conv2d_2_depthwise.\n"
        "Reproduce: on your branch, pacebot compare 4b9d64c --row slim-mobilenet --target cpu\n"
    )


def test_the_table_of_all_rows_is_folded_in_only_if_it_adds_something():
    def tables(*rows):
        return markdown.single_result_comment(result(*rows)).count("| Test | Batch |")

    assert tables(row(change=-0.1)) == tables(row()) == 1
    assert tables(row(change=-0.1), row("unchanged")) == 2
    assert tables(row(change=-0.1), row("slower", change=-0.1)) == 2  # it adds the geometric mean


def with_kernels(base, head):
    return result(row(change=-0.1, base=side(kernels=base), head=side(kernels=head)))


NOISY = Machine(cores=2, load=(1.0, 7.5), gpu_clocks_mhz=(1980, 1200))
SAID = {
    "This build is OK for merge ✅\nNo change of speed in 1 model.": result(row()),
    "Check results before merge 🔆\n1 of 1 model is faster.": result(row(change=0.1)),
    "Nothing could be measured ❌": result(),
    "Pacebot could not finish ❌": result(row(), failure="The disk is full."),
    "Record of f513f2a ✅": record(row()),
    "resnet: FAILED - output logits has error 3e-02, limit 1e-04 (base: 1e-06). "
    "The first layer that goes wrong is conv7.": result(row(head=side(0.03, node="conv7"))),
    "output logits: it has a new NaN": result(row(head=side(problem="it has a new NaN"))),
    "at least ten times the base's": result(row(head=side(5e-5))),
    "The head fails:\nThe worker was killed by SIGSEGV.\nloading\nsegmentation fault": result(row(head=CRASHED)),
    "the base fails on 1 model that the head runs": result(row(base=CRASHED, pairs=HEAD_ALONE)),
    "a time of 0, NaN or none at all": result(row(pairs=(Pair((0.01,), (0.0,)),))),
    "conv is no longer fused and takes 1.1 ms longer": with_kernels(
        (kernel("conv + relu", 10),), (kernel("conv", 10), kernel("relu", 1.1))
    ),
    "t (copy) is a new kernel and takes 1.1 ms": with_kernels(
        (kernel("conv", 10),), (kernel("conv", 10), kernel("t", 1.1, "copy"))
    ),
    "lies outside them. The generated code is identical.": with_kernels((kernel("a", 9),), (kernel("a", 9),)),
    "look for a rare stall": result(row(pairs=(Pair((0.01,) * 9, (0.01,) * 8 + (0.05,)),) * 9)),
    "slower taken together": result(*(row(name, -0.02) for name in "abc")),
    "compare 4b9d64c --target cpu --row a --row b --row c": result(*(row(name, -0.02) for name in "abc")),
    "compare 4b9d64c --target cpu --suite full": result(
        *(row(name, -0.02) for name in "abcdefghijk"), settings=Settings(suite="full")
    ),
    "too noisy to decide 1 model: pairs disagree by more than the threshold. Other work was competing for its cores. "
    "The GPU's clock was unsteady.": result(row(noise=0.1, count=6), machine=NOISY),
    "12 commits behind main": result(row(), behind=Behind("main", 12)),
    "Dependencies differ (uv.lock)": result(row(), pins_differ=("uv.lock",)),
    "Benchmarks were edited (sort_test.go)": result(row(), edited_benchmarks=("sort_test.go",)),
    "never fails the build": result(row(change=-0.1, gate=Gate(blocking=False))),
    "Also clearly worse: compile time of 1 model (+200.00%)": result(
        row(base=side(metrics=costs()), head=side(metrics=costs(30)))
    ),
    "compile time went from 10 s to 12 s, +20.00%; the threshold is 10%": result(
        row(
            base=side(metrics=costs()), head=side(metrics=costs(12)), gate=Gate(metric_thresholds={"compile_time": 0.1})
        )
    ),
}


@pytest.mark.parametrize(("sentence", "made"), SAID.items(), ids=range(len(SAID)))
def test_it_says(sentence, made):
    assert sentence in above_the_fold(made).text


def test_layers_are_named_briefly_above_the_fold_and_in_full_below_it():
    fused = " + ".join(f"/layer1/layer1.0/{node}" for node in ("conv1/Conv", "bn1/BatchNormalization", "relu/Relu") * 3)
    base = side(kernels=(kernel(fused, 6), kernel("/fc/Gemm", 4)))
    head = side(0.03, node=fused, kernels=(kernel(fused, 7.2, code="b"), kernel("/fc/Gemm", 4)))
    made = result(row(change=-0.1, base=base, head=head))
    assert above_the_fold(made).codes.count("layer1/layer1.0/conv1") == 2
    assert " + " not in above_the_fold(made).text
    assert Page(markdown.single_result_comment(made)).codes.count(fused) == 2


def test_a_note_is_prose_only_if_it_is_plain_words():
    page = above_the_fold(result(row(), notes=("The budget ended.", "Ask @user.")))
    assert "The budget ended." in page.prose
    assert page.codes == ["Ask @user."]


def test_a_base_that_was_not_timed_is_not_called_broken():
    made = row(base=side(definition="a"), head=side(definition="b"), pairs=(Pair(head=(0.01,)),) * 4)
    text = above_the_fold(result(made)).text
    assert "the two sides define this row differently" in text
    assert "fails" not in text


def test_every_fold_renders_and_no_markdown_is_left_over():
    page = Page(markdown.single_result_comment(everything()))
    assert (page.tags["details"], page.tags["table"]) == (5, 4)
    assert not set("|`*#") & set(page.prose)
    assert ["hungry", "peak memory", "900 MiB", "500 MiB", "+80.00%", "🔆 worse"] in page.rows
    assert ["Conv2d_2_depthwise", "depthwise convolution", "code differs", "+1 ms"] in page.rows


def test_the_reproduce_line_survives_a_shell():
    made = row("it's a $(model) | `x`", -0.1)
    assert tuple(shlex.split(above_the_fold(result(made)).codes[-1])) == made.reproduce


def test_a_slower_mean_of_rows_that_a_comment_asked_for_names_them_or_says_that_it_is_cut():
    def comment(count):
        rows = (row(f"model{number}", -0.02) for number in range(count))
        return markdown.single_result_comment(result(*rows, settings=Settings(has_chosen_rows=True)))

    assert "--row model0 " in comment(12)
    assert " --row model11`\n" in comment(12)
    assert "` (cut short: " in comment(150)


def everywhere(text):
    """Results with this text in every field that a user or a subject can fill."""
    wrong = Outcome(check=Check(text, (OutputError(text, 1.0, text),), text), metrics=(Metric(text, 9, text),))
    wrong = replace(wrong, kernels=(kernel(text, 3, text, "b"),))
    fine = side(kernels=(kernel(text, 1, text),), metrics=(Metric(text, 1, text),))
    rows = [
        replace(row("a", -0.1, base=fine, head=wrong), name=text, reproduce=(text,)),
        row("b", head=Outcome(Status.ERROR, text), target=text),
        row("c", base=Outcome(Status.ERROR, text), head=Outcome(check=Check(text, problem=text))),
        row_with_metrics([exact(9, text, text)], [exact(1, text, text)], name="e"),
        row("d", head=Outcome(Status.UNSUPPORTED, text)),
    ]
    return result(
        *rows,
        base=Revision(None, text),
        behind=Behind(text, 1),
        pins_differ=(text,),
        edited_benchmarks=(text,),
        failure=text,
        notes=(text,),
        shard=Shard(1, 2),
        settings=Settings(suite=text, subject=text, config_from=text),
        machine=Machine(cpu=text, system=text, gpu=text, versions={text: text}),
    )


PIECES = [
    "|",
    "`",
    "```",
    "\n",
    "\r",
    "\\",
    " ",
    "@user",
    "<b>",
    "</details>",
    "<!--",
    "__",
    "~~",
    "#26",
    "[a](b)",
    "é",
]
HARMLESS = Page(markdown.comment(merge([everywhere("X")])))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
@example("a\\|b")
@example("x\n```\n@user https://example.invalid\n```")
def test_users_text_stays_text(text):
    page = Page(markdown.comment(merge([everywhere(text)])))
    assert page.tags == HARMLESS.tags
    assert page.prose == HARMLESS.prose
    assert page.rows[1][0] == text.replace("\n", r"\n").replace("\r", r"\r") + " on cpu"


def test_a_thousand_rows_are_cut_at_whole_rows_with_the_worst_kept():
    rows = [row(f"a-model-of-a-big-zoo-{number}", count=4) for number in range(998)]
    table = merge([result(*rows, row("slow", -0.2), row("wrong", head=side(1.0)))])
    text = markdown.comment(table, "https://example.invalid/run")
    listed = Page(text.split("<details")[1]).rows[1:]
    assert 59_000 < len(text.encode()) <= 60_000
    assert [cells[0] for cells in listed[:2]] == ["wrong", "slow"]
    assert all(len(cells) == 6 and all(cells) for cells in listed)
    assert f"lists {len(listed)} of 1,000 models" in text
    assert "[this run](https://example.invalid/run)" in text
    assert markdown.full_report(table).count(": PASSED") == 999


def test_long_names_and_logs_still_fit():
    crashed = replace(CRASHED, message="cause\n" + "🔥" * 5000 + "\nnoise" * 5000 + "\nthe last line")
    text = markdown.single_result_comment(result(*(row(f"{n}{'🔥' * 999}", head=crashed, count=0) for n in range(100))))
    assert len(text.encode()) <= 60_000
    assert "cause\n…\n" in text
    assert "the last line" in text


@pytest.mark.parametrize("made", [everything(), result(), result(row("🔥"))], ids=["long", "error", "ok"])
def test_a_status_is_one_line_without_emoji(made):
    description = markdown.status_description(merge([made]))
    assert len(description.splitlines()) == 1
    assert max(map(ord, description)) <= 0xFFFF
    assert "\n" not in description


def test_the_command_merges_files_and_exits_0_on_a_red_report(tmp_path):
    plan = (PlannedRow("a", "cuda"), PlannedRow("b", "cuda", shard=2))
    result_file.write(result(row("a", -0.2)), tmp_path / "cpu.json")
    result_file.write(result(row("a", target="cuda"), planned=plan, shard=Shard(1, 2)), tmp_path / "cuda.json")
    app = typer.Typer()
    app.command()(report_command)
    done = CliRunner().invoke(app, [str(path) for path in tmp_path.iterdir()])
    assert done.exit_code == 0
    page = Page(done.stdout)
    assert [cells[0] for cells in page.rows[-3:]] == ["a on cpu", "a on cuda", "b on cuda"]
    assert "no result came from shard 2/2 on cuda" in page.text
