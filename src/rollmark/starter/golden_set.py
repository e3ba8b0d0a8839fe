"""Chooses the golden episodes from what the searches played, and records them."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from rollmark.audit.outcome import Covering, PlayOutcome, PlayTally
from rollmark.audit.plans import Case, Plan
from rollmark.audit.reach import Reach, reach_of
from rollmark.audit.report import Report
from rollmark.audit.sandbox import Confinement
from rollmark.audit.search import merit
from rollmark.audit.workers import PlayJob
from rollmark.envs.ends import CRASHES
from rollmark.envs.spec import EnvSpec
from rollmark.envs.volatile import Varying
from rollmark.golden.episodes import Recorder, TwoPlays, play_twice
from rollmark.golden.file import Golden, GoldenEpisode, GoldenStep
from rollmark.golden.playing import confined_workers
from rollmark.starter.covering import cover
from rollmark.starter.near_misses import near_misses

COVER_WORKERS = 2
MAX_SECONDS = 20  # for one play of them all
MAX_CHARACTERS = 250_000  # of the episodes, with digests
EPISODE_CHARACTERS, STEP_CHARACTERS = 350, 30  # in the file, beside the actions
VARIED_PLAYS = 3  # of the best, that get near misses
UNSEARCHED_TASKS = 60  # that get one episode each
RECORDINGS = 4
_WEIGHTS = {"path": 1.0, "length": 1.0, "reward": 0.5, "ending": 0.3, "value": 0.2}


class NamedPlay(NamedTuple):
    name: str
    case: Case
    actions: Plan


@dataclass
class GoldenSet:
    golden: Golden
    unsteady: int = 0  # episodes that were left out, since their task is not paid alike each time
    branches_left_out: int = 0  # for lack of room, counted once for each task
    reach: Reach | None = None  # of the episodes that it was chosen from


def golden_set(
    spec: EnvSpec, confinement: Confinement, report: Report, seconds: float | None, episodes: int | None
) -> GoldenSet:
    """The seconds, or else the episodes, are for the second search."""
    coverings, files = _cover(spec, confinement, report, seconds, episodes)
    chooser = _Chooser(MAX_SECONDS * report.steps / max(report.seconds, 1) / 2)
    best = _best_of_each_case(report, coverings)
    by_task = {outcome.case.task_json: outcome for outcome in sorted(best, key=lambda one: one.score)}
    leading = sorted(by_task.values(), key=lambda one: -one.score)
    chooser.add_each(map(_best_play, leading), share=0.5)
    endings = _best_endings(report, [*leading, *(outcome for outcome, _ in coverings)])
    chooser.add_each(
        (NamedPlay("the best ending found", one.case, one.actions) for one in endings), share=0.1
    )
    chooser.add_each(_findings(report), share=0.05)
    chooser.add_each(_near_misses((endings or leading)[:VARIED_PLAYS]), share=0.1)
    branches_left_out = chooser.add_covering(coverings, _branches_of, lambda _: 1, share=1)
    chooser.add_each(map(_best_play, best), share=0.1)
    chooser.add_covering(
        coverings, lambda one: one.features, lambda feature: _WEIGHTS[feature[0]], share=0.15
    )
    if leading:
        chooser.add_each(_on_unsearched_tasks(spec, leading[0], by_task), share=0.1)
    chosen = _recorded(spec, confinement, chooser.episodes)
    chosen.branches_left_out = branches_left_out
    if spec.path:
        branches = {branch for outcome, _ in coverings for branch in outcome.branches}
        chosen.reach = reach_of(spec.folder, PlayTally(branches=branches, files=files))
    return chosen


def _cover(
    spec: EnvSpec, confinement: Confinement, report: Report, seconds: float | None, episodes: int | None
) -> tuple[list[Covering], set[str]]:
    """Also returns the files that the env loads."""
    known: dict[Case, list[Plan]] = defaultdict(list)
    for outcome in (*report.best, *report.reaching):
        if outcome.actions not in known[outcome.case]:
            known[outcome.case].append(outcome.actions)
    cases = list(known.items())
    with confined_workers(spec, confinement, COVER_WORKERS) as workers:
        workers.setting = report.setting
        workers.start()
        shares = [dict(cases[at :: len(workers)] or cases) for at in range(len(workers))]
        answers = workers.run(
            [PlayJob(cover, (share,)) for share in shares], seconds=seconds, episodes=episodes
        )
    found = [covering for answer in answers for covering in answer.result or ()]
    # On a slow env it may not have got through the audit's own.
    found += [Covering(outcome, frozenset()) for outcome in report.covering if not outcome.error]
    return found, workers.tally.files


def _best_play(outcome: PlayOutcome) -> NamedPlay:
    return NamedPlay("the best play found", outcome.case, outcome.actions)


def _findings(report: Report) -> Iterator[NamedPlay]:
    for finding in report.findings:
        for proof in finding.proof[:1]:
            if not proof.error:
                yield NamedPlay(f"the finding {finding.id}", proof.case, proof.actions)


def _near_misses(best: Sequence[PlayOutcome]) -> Iterator[NamedPlay]:
    for outcome in best:
        for name, actions in near_misses(outcome):
            yield NamedPlay(name, outcome.case, actions)


def _best_of_each_case(report: Report, coverings: Sequence[Covering]) -> list[PlayOutcome]:
    """Of equals, the shortest to write."""
    outcomes = [one for one in (*report.best, *(one for one, _ in coverings if one.is_whole)) if one.actions]
    best: dict[Case, PlayOutcome] = {}
    for outcome in sorted(outcomes, key=lambda one: (-round(one.score, 9), len(repr(one.actions)))):
        best.setdefault(outcome.case, outcome)
    return list(best.values())


def _best_endings(report: Report, outcomes: Sequence[PlayOutcome]) -> list[PlayOutcome]:
    """One for each task, the best first. Where a loop outearns solving, the best play solves nothing."""
    ended = [outcome for outcome in outcomes if outcome.is_done]
    ended.sort(key=lambda one: (-merit(one, report.setting), len(one.actions)))
    by_task: dict[str, PlayOutcome] = {}
    for outcome in ended:
        by_task.setdefault(outcome.case.task_json, outcome)
    return list(by_task.values())


def _on_unsearched_tasks(spec: EnvSpec, best: PlayOutcome, searched: Collection[str]) -> Iterator[NamedPlay]:
    """They show at least how each starts, and that another task's answer is not paid there."""
    tasks = spec.all_tasks
    for number in Random(0).sample(range(len(tasks)), min(len(tasks), len(searched) + UNSEARCHED_TASKS)):
        if (case := Case.of(tasks[number], 0)).task_json not in searched:
            yield NamedPlay("a task that was not searched", case, best.actions[-3:])


def _branches_of(covering: Covering) -> frozenset[Any]:
    outcome = covering.outcome
    return frozenset((outcome.case.task_json, branch) for branch in outcome.branches)


class _Chooser:
    """Takes episodes while a replay stays quick, and the file small. A share is of both limits."""

    def __init__(self, steps: float) -> None:
        self._chosen: dict[str, NamedPlay] = {}
        self._max_steps, self._used = max(steps, 1), 0.0

    @property
    def episodes(self) -> list[GoldenEpisode]:
        return [
            GoldenEpisode(
                name=name + _on(case),
                reset=case.arguments,
                steps=[GoldenStep(action=action) for action in actions],
            )
            for name, case, actions in self._chosen.values()
        ]

    def add_each(self, plays: Iterable[NamedPlay], share: float) -> None:
        limit = self._used + share
        for play in plays:
            self._add(play, limit)

    def add_covering(
        self,
        coverings: Sequence[Covering],
        features_of: Callable[[Covering], frozenset[Any]],
        weight: Callable[[Any], float],
        share: float,
    ) -> int:
        """Greedily, the one that adds the most for its size. Returns how many features are left out."""
        outcomes, features = [outcome for outcome, _ in coverings], list(map(features_of, coverings))
        wanted = set().union(*features)
        for outcome, own in zip(outcomes, features, strict=True):
            if repr((outcome.case, outcome.actions)) in self._chosen:
                wanted -= own
        queue, limit = [(-math.inf, at) for at in range(len(outcomes))], self._used + share
        while queue:
            promised, at = heapq.heappop(queue)
            case, actions = outcomes[at].case, outcomes[at].actions
            gain = math.fsum(map(weight, features[at] & wanted)) / self._share_of(actions)
            if not gain:
                continue
            if gain < -promised:  # a gain only falls, so it is worked out again when its turn comes
                heapq.heappush(queue, (-gain, at))
            elif self._add(NamedPlay("more of the env", case, actions), limit):
                wanted -= features[at]
        return len(wanted)

    def _add(self, play: NamedPlay, limit: float) -> bool:
        """Returns whether it is among the chosen."""
        key, used = repr((play.case, play.actions)), self._used + self._share_of(play.actions)
        if play.actions and key not in self._chosen and (used <= min(limit, 1) or not self._chosen):
            self._chosen[key], self._used = play, used
        return key in self._chosen

    def _share_of(self, actions: Plan) -> float:
        characters = EPISODE_CHARACTERS + STEP_CHARACTERS * len(actions) + len(repr(actions))
        return max(characters / MAX_CHARACTERS, len(actions) / self._max_steps)


def _recorded(spec: EnvSpec, confinement: Confinement, episodes: list[GoldenEpisode]) -> GoldenSet:
    """Leaving an episode out may change those after it, so the rest are then played again."""
    unsteady, suspects = 0, set[str]()
    for _ in range(RECORDINGS):
        plays = play_twice(spec, confinement, episodes) if episodes else []
        # An episode of such a task may have been paid alike by chance.
        random_tasks = {play.first.case.task_json for play in plays if not play.is_paid_alike}
        unsteady += sum(play.first.case.task_json in random_tasks for play in plays)
        # To mask a field in all episodes, for the sake of a few, would hide too much. So those go instead.
        by_chance = [_varying_in(spec, [play]).by_chance - suspects for play in plays]
        are_few = 4 * sum(map(bool, by_chance)) < len(plays)
        suspects = suspects.union(*by_chance)
        kept = []
        for episode, play, fields in zip(episodes, plays, by_chance, strict=True):
            is_unsteady = play.first.case.task_json in random_tasks or (fields and are_few)
            if not is_unsteady and play.first.end not in CRASHES:
                kept.append(episode)
        if len(kept) == len(episodes):
            varying = _varying_in(spec, plays)
            recorded = Recorder(spec, varying).record_all(episodes, [play.first for play in plays])
            return GoldenSet(Golden(episodes=recorded, varies=varying.masks), unsteady)
        episodes = kept
    return GoldenSet(Golden(), unsteady + len(episodes))


def _varying_in(spec: EnvSpec, plays: Sequence[TwoPlays]) -> Varying:
    recorder = Recorder(spec, Varying())
    for play in plays:
        recorder.learn(play)
    return recorder.varying


def _on(case: Case) -> str:
    return f", on {' '.join(map(str, case.task.values())):.40}" if case.task else ""
