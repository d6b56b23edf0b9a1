"""Checks the dependencies between concurrent GPU steps, on random reads and writes."""

import random

import pytest

from compiler.planning.overlap import plan_overlap


@pytest.mark.parametrize("window", [0, 3])
@pytest.mark.parametrize("seed", range(10))
def test_steps_wait_for_what_they_read_and_overlap_no_further_than_they_say(seed, window):
    rng = random.Random(seed)
    writes = [[rng.randrange(step + 1)] for step in range(40)]
    reads = [rng.sample(range(40), rng.randrange(3)) for _ in writes]

    overlap = plan_overlap(reads, writes, window)

    before = []
    for step, after in enumerate(overlap.after):
        before.append({earlier for direct in after for earlier in (direct, *before[direct])})
        assert before[step] >= {earlier for earlier in range(step) if writes[earlier][0] in reads[step]}
        assert all(overlap.until[beside] >= step for beside in set(range(step)) - before[step])
    assert max(last - step for step, last in enumerate(overlap.until)) == window
    for step in range(40):
        is_ordered = all(other in before[step] or step in before[other] for other in range(40) if other != step)
        assert is_ordered or not overlap.runs_alone(step)


def test_only_the_steps_around_two_branches_run_alone():
    overlap = plan_overlap(["", "a", "a", "bc", "d"], "abcde", 3)
    assert [overlap.runs_alone(step) for step in range(5)] == [True, False, False, True, True]
