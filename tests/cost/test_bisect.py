"""The search alone, with each commit's cost given."""

from types import SimpleNamespace

import pytest

from rollmark.comparison.paired import Estimate
from rollmark.comparison.rows import Compared, Row
from rollmark.cost.bisect import bisect_cost
from rollmark.cost.judging import unjudged
from tests.support import commit


@pytest.mark.parametrize(
    "costs, end, suspects",
    [
        ([1, 1, 1, 1.2, 1.2, 1.2], "found", [3]),
        ([1, 1, None, 1, 1.2, 1.2], "found", [4]),
        ([1, 1, None, 1.2, 1.2], "skipped", [2, 3]),
        ([1, 1.02, 1.04, 1.06], "unverified", [1, 2, 3]),
        ([1, 1, 1], "not_reproduced", []),
        ([None, 1, 1.2], "cannot_run", []),
    ],
)
def test_a_commit_is_named_only_if_it_is_worse_than_its_parent(tmp_path, costs, end, suspects):
    commits = [commit(tmp_path, {}) for _ in costs]

    def compare(base, head, explains):
        old, new = (costs[commits.index(one)] for one in (base, head))
        if None in (old, new):
            return Compared("env", [unjudged(None, "it does not start")])
        change = new / old - 1
        return Compared("env", [Row("cpu_time", Estimate("worse" if change > 0.025 else "same", change), 5)])

    comparer = SimpleNamespace(name="env", sides=SimpleNamespace(checkout=tmp_path), compare=compare)
    found = bisect_cost(comparer, None, commits[0], commits[-1], print)

    assert (found.end, found.suspects) == (end, [commits[number] for number in suspects])
    assert found.culprit == (found.suspects[0] if end == "found" else None)
