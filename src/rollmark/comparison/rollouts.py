"""`inspect --against`: the paired test on the episodes of two rollouts. It reads no files."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from rollmark.comparison.paired import (
    MAX_UNSEEN,
    MIN_PAIRS,
    Estimate,
    failure_test,
    is_coin_like,
    paired_test,
)
from rollmark.comparison.rows import RANDOM_PLAY_ROSE, Row, doubted
from rollmark.errors import UsageError
from rollmark.phrasing import count


class Ended(Protocol):
    @property
    def end(self) -> str: ...


class Outcome(Ended, Protocol):
    """Of one stored episode."""

    @property
    def episode(self) -> int: ...
    @property
    def task(self) -> str: ...
    @property
    def seed(self) -> int: ...
    @property
    def score(self) -> float | None: ...


class StoredRollout(Protocol):
    folder: Path
    settings: dict[str, Any]
    damage: list[str]
    gaps: list[str]

    @property
    def episodes(self) -> Sequence[Outcome]: ...
    @property
    def retried(self) -> Mapping[int | None, Sequence[Ended]]: ...  # by episode, its attempts before the last


OutcomePair = tuple[Outcome, Outcome]  # the base's episode, and the head's


@dataclass(frozen=True)
class ComparedRollouts:
    overall: Row
    tasks: dict[str, Row]  # the head's
    pairs: list[OutcomePair]
    pairs_by_task: dict[str, list[OutcomePair]]
    notes: Sequence[str] = ()

    def passes(self, *, strict: bool) -> bool:
        if strict and self.overall.verdict == "undecided":
            return False
        return not any(row.fails for row in (self.overall, *self.tasks.values()))

    def as_json(self, task: str | None = None) -> dict[str, Any]:
        """Of one task, or of them all."""
        row = self.overall if task is None else self.tasks[task]
        pairs = self.pairs if task is None else self.pairs_by_task.get(task, [])
        return {
            **{key: getattr(row.estimate, key) for key in ("verdict", "change", "low", "high", "margin")},
            **{key: getattr(row, key) for key in ("pairs", "base", "head", "note", "fails")},
            "unseen": row.estimate.unseen,
            "base_unscored": sum(old.score is None for old, _ in pairs),
            "head_unscored": sum(new.score is None for _, new in pairs),
        }


def compare_rollouts(base: StoredRollout, head: StoredRollout, excused: Collection[str]) -> ComparedRollouts:
    """Ends that are `excused` are no side's failure."""
    judged = judge_rollouts(base.episodes, head.episodes, _failed(base, excused), _failed(head, excused))
    if not judged.pairs:
        raise UsageError(f"{head.folder} and {base.folder} have no task in common")
    broken = next((one for one in (head, base) if one.damage or one.gaps), None)
    is_random_play = base.settings.get("policy") == head.settings.get("policy") == "random"

    def checked(row: Row) -> Row:
        if broken:
            return doubted(row, f"{broken.folder} is not whole")
        return doubted(row, RANDOM_PLAY_ROSE) if is_random_play and row.verdict == "better" else row

    overall = checked(judged.overall)
    if not broken and (absent := {one.task for one in base.episodes} - judged.tasks.keys()):
        overall = doubted(overall, f"{head.folder} does not play {len(absent):,} of its tasks")
    tasks = {task: checked(row) for task, row in judged.tasks.items()}
    return replace(judged, overall=overall, tasks=tasks, notes=list(_caveats(base, head, judged.pairs)))


def judge_rollouts(
    base: Sequence[Outcome],
    head: Sequence[Outcome],
    base_failed: Collection[int] = (),
    head_failed: Collection[int] = (),
) -> ComparedRollouts:
    """The last two are numbers of episodes."""

    def failures(pairs: Sequence[OutcomePair]) -> tuple[int, int]:
        return (
            sum(old.episode in base_failed for old, _ in pairs),
            sum(new.episode in head_failed for _, new in pairs),
        )

    pairs = _without_repeats(_pair_up(base, head), head_failed)
    by_task = defaultdict(list)
    for old, new in pairs:
        by_task[old.task].append((old, new))
    coins = 1 + sum(is_coin_like(*_scores(own)) for own in by_task.values())
    new_task = Row(None, Estimate("undecided"), 0, note="the other rollout does not play it")
    tasks = dict.fromkeys((one.task for one in head), new_task)
    for task, own in by_task.items():
        row = _judge(own, *failures(own), len(by_task), coins)
        # A task has few episodes, so only the loss of all its scores is more than the whole's verdict covers.
        has_vanished = not row.pairs and any(old.score is not None for old, _ in own)
        tasks[task] = replace(row, unjudged=row.unjudged and has_vanished)
    return ComparedRollouts(_judge(pairs, *failures(pairs), 1, 1), tasks, pairs, dict(by_task))


def _failed(rollout: StoredRollout, excused: Collection[str]) -> set[int]:
    """The episodes that failed at any attempt, since a retry does not undo a crash."""
    unscored = {one.episode for one in rollout.episodes if one.score is None and one.end not in excused}
    retried = [(episode, tries) for episode, tries in rollout.retried.items() if episode is not None]
    return unscored | {episode for episode, tries in retried if any(one.end not in excused for one in tries)}


def _pair_up(base: Sequence[Outcome], head: Sequence[Outcome]) -> list[OutcomePair]:
    """By task and seed. What is left of a task is paired in order, which is sound but tells less."""
    keys: list[Callable[[Outcome], Hashable]] = [lambda one: (one.task, one.seed), lambda one: one.task]
    pairs: list[OutcomePair] = []
    for key in keys:
        waiting: defaultdict[Hashable, deque[Outcome]] = defaultdict(deque)
        for one in base:
            waiting[key(one)].append(one)
        alone = []
        for one in head:
            if partners := waiting.get(key(one)):
                pairs.append((partners.popleft(), one))
            else:
                alone.append(one)
        base, head = [one for own in waiting.values() for one in own], alone
    return pairs


def _without_repeats(pairs: list[OutcomePair], head_failed: Collection[int]) -> list[OutcomePair]:
    """A task may fix its seed. If its episodes then all score alike, they are one piece of evidence."""
    by_seed = defaultdict(list)
    for old, new in pairs:
        by_seed[old.task, old.seed, new.seed].append((old, new))
    kept = []
    for repeats in by_seed.values():
        are_alike = len({(old.score, new.score, new.episode in head_failed) for old, new in repeats}) == 1
        kept += repeats[:1] if are_alike else repeats
    return kept


def _judge(
    pairs: Sequence[OutcomePair], base_failures: int, head_failures: int, tasks: int, coins: int
) -> Row:
    """The chance of a false verdict is shared among `tasks`."""

    def estimate(base: Sequence[float], head: Sequence[float]) -> Estimate:
        """Episodes are judged as seeds are: a collapsed one is signal, so nothing is trimmed."""
        return paired_test(base, head, "higher", metrics=tasks, coins=coins, floor=0, is_last=True)

    base, head = _scores(pairs)
    row = Row(None, Estimate("undecided"), 0)
    if base:
        row = Row(None, estimate(base, head), len(base), fmean(base), fmean(head), direction="higher")
    failures = f"{head_failures:,} of its episodes failed, and {base_failures:,} of the other's"
    if failure_test(base_failures, head_failures, len(pairs)) == "worse":
        return replace(row, estimate=replace(row.estimate, verdict="worse"), note=failures)
    if 2 * row.pairs < len(pairs):
        return doubted(row, "most pairs lack a score")
    if row.pairs < MIN_PAIRS:
        return doubted(row, f"a verdict takes {MIN_PAIRS} scored pairs")
    if row.pairs < len(pairs) and row.verdict != "undecided":
        floored = estimate(*_floored(pairs)).verdict
        # A side that only gains by the other's crashes is at least not worse.
        if floored != row.verdict and (row.verdict, floored) != ("same", "better"):
            return doubted(row, f"the scored pairs say {row.verdict}, but the unscored could change that")
    if (row.estimate.unseen or 0) > MAX_UNSEEN:
        row = replace(row, estimate=replace(row.estimate, verdict="undecided"))
    if row.verdict == "worse":
        return row
    if head_failures > base_failures and (row.verdict == "undecided" or not base_failures):
        return doubted(row, failures)
    return replace(row, note=_noise(row, tasks)) if row.verdict == "undecided" else row


def _scores(pairs: Sequence[OutcomePair]) -> tuple[list[float], list[float]]:
    """The base's and the head's, of the pairs that have both."""
    both = [(old.score, new.score) for old, new in pairs if old.score is not None and new.score is not None]
    return [old for old, _ in both], [new for _, new in both]


def _floored(pairs: Sequence[OutcomePair]) -> tuple[list[float], list[float]]:
    """As if each episode with no score had got the lowest one, or zero if that is lower."""
    lowest = min([0.0, *(one.score for pair in pairs for one in pair if one.score is not None)])
    return (
        [lowest if old.score is None else old.score for old, _ in pairs],
        [lowest if new.score is None else new.score for _, new in pairs],
    )


def _noise(row: Row, tasks: int) -> str:
    if (row.estimate.low or 0) * (row.estimate.high or 0) > 0 and tasks > 1:
        return f"its interval leaves out zero, but among {tasks} tasks that may be chance"
    return row.noise_note()


def _caveats(base: StoredRollout, head: StoredRollout, pairs: Sequence[OutcomePair]) -> Iterator[str]:
    for one in (head, base):
        if left_out := len(one.episodes) - len(pairs):
            episodes = count(len(one.episodes), "episode")
            yield f"Left out, with no partner or as repeats: {left_out:,} of {episodes} in {one.folder}."
    if unlike := sum(old.seed != new.seed for old, new in pairs):
        yield f"In {unlike:,} of the pairs the seeds differ. Equal seeds would give narrower intervals."
    old_env, new_env = (one.settings.get("env") or {} for one in (base, head))
    if rules := [key for key in ("score", "max_steps") if old_env.get(key) != new_env.get(key)]:
        yield f"The two env specs differ in {' and '.join(rules)}."
