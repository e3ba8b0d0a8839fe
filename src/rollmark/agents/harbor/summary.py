"""What a run's rollouts add up to. A rollout with no reward lowers the coverage, never the mean."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import fmean

from rollmark.agents.results import RowSummary
from rollmark.metrics import Metric
from rollmark.trajectories.overview import PASSING_SCORE, pass_at_k


@dataclass(frozen=True)
class PassRate:
    value: float | None
    coverage: float  # the share of tasks that have at least k graded rollouts


@dataclass(frozen=True)
class AgentSummary:
    rollouts: int
    resumed: int
    graded: int
    trainable: int
    coverage: float
    reward_mean: float | None
    pass_at_k: dict[int, PassRate]
    tokens_per_s: float | None
    statuses: dict[str, int]
    faults: dict[str, int]  # the attempts that ended in each kind, whether or not a retry was graded

    def metrics(self) -> dict[str, Metric]:
        metrics = {
            "reward_mean": Metric(self.reward_mean, None, "higher"),
            "coverage": Metric(self.coverage, None, "higher"),
            "faults": Metric(sum(self.faults.values())),
        }
        for k, rate in self.pass_at_k.items():
            metrics[f"pass@{k}"] = Metric(rate.value, None, "higher")
            metrics[f"pass@{k}_coverage"] = Metric(rate.coverage, None, "higher")
        if self.tokens_per_s is not None:
            metrics["tokens_per_s"] = Metric(self.tokens_per_s, "tokens/s", "higher")
        return metrics


def summarize(
    results: Collection[RowSummary], resumed: int, tokens_per_s: float | None, faults: Iterable[str] = ()
) -> AgentSummary:
    by_task: dict[int, list[float]] = {}
    for result in results:
        graded = by_task.setdefault(result.task, [])  # a task with none counts against the coverage
        if result.reward is not None:
            graded.append(result.reward)
    rewards = [reward for group in by_task.values() for reward in group]
    repeats = max(result.rollout for result in results) + 1
    powers_of_two = {2**power for power in range(repeats.bit_length())}
    ks = sorted(powers_of_two | {repeats})
    return AgentSummary(
        rollouts=len(results),
        resumed=resumed,
        graded=len(rewards),
        trainable=sum(result.trainable for result in results),
        coverage=len(rewards) / len(results),
        reward_mean=fmean(rewards) if rewards else None,
        pass_at_k={k: pass_rate(by_task.values(), k) for k in ks},
        tokens_per_s=tokens_per_s,
        statuses=dict(Counter(result.status for result in results).most_common()),
        faults=dict(Counter(faults).most_common()),
    )


def pass_rate(tasks: Collection[list[float]], k: int) -> PassRate:
    chances = [pass_at_k(rewards, k, PASSING_SCORE) for rewards in tasks if len(rewards) >= k]
    return PassRate(fmean(chances) if chances else None, len(chances) / len(tasks))
