"""`compare --env` and `bisect --env`, which need no suite, no store and no Ray."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollmark.cli.options import DEFAULT_STORE
from rollmark.errors import UsageError, did_you_mean
from rollmark.phrasing import one_line

if TYPE_CHECKING:
    from rollmark.comparison.rows import Compared
    from rollmark.cost.compare import CostComparer
    from rollmark.history.record import Bisection


def refuse_with_env(**given: object) -> None:
    if flags := [name if name.isupper() else f"--{name}" for name, value in given.items() if value]:
        raise UsageError(
            f"--env needs no suite and runs on this machine, so it takes no {' or '.join(flags)}"
        )


def compare_env(
    env: str,
    base: str,
    head: str | None,
    policy: str | None,
    max_pairs: int,
    accept: Sequence[str],
    same_behaviour: bool,
) -> tuple["Compared", str]:
    """With the base's commit."""
    comparer = _comparer(env, policy, max_pairs)
    from rollmark.comparison.accepting import accepted_in_commits
    from rollmark.reports.text.comparison import progress_line
    from rollmark.runner.snapshot import resolve_commit

    checkout = comparer.sides.checkout
    old, new = resolve_commit(checkout, base), head and resolve_commit(checkout, head)
    comparer.accepted = [*accept, *accepted_in_commits(checkout, old, new)]
    comparer.must_behave_alike = same_behaviour
    _say(f"note: comparing {new[:8] if new else 'the working tree'} with {base} ({old[:8]})")
    comparer.on_pair = lambda so_far: _say(progress_line(so_far))
    return comparer.compare(old, new), old


def bisect_env(
    env: str, metric: str | None, good: str | None, bad: str | None, policy: str | None, max_pairs: int
) -> "Bisection":
    if not good:
        raise UsageError("--env has no history to go by; give --good")
    comparer = _comparer(env, policy, max_pairs)
    from rollmark.cost.bisect import bisect_cost
    from rollmark.cost.judging import COSTS
    from rollmark.runner.snapshot import resolve_commit

    if metric not in (None, *COSTS):
        raise UsageError(f"with --env the metric is one of {', '.join(COSTS)}{did_you_mean(metric, COSTS)}")
    good, bad = (resolve_commit(comparer.sides.checkout, ref) for ref in (good, bad or "HEAD"))
    if good == bad:
        raise UsageError(f"--good and --bad are both {good[:8]}")
    return bisect_cost(comparer, metric, good, bad, _say)


def _comparer(env: str, policy: str | None, max_pairs: int) -> "CostComparer":
    if sys.platform != "linux":
        raise UsageError("--env needs Linux, whose kernel says how long a process waited for a core")
    from rollmark.cost.process import start_fork_server

    start_fork_server()
    from rollmark.cost.compare import CostComparer
    from rollmark.cost.sides import Sides
    from rollmark.rollout.policies import load_policy

    return CostComparer(Sides(env, Path(DEFAULT_STORE)), load_policy(policy or "random"), max_pairs)


def _say(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)
