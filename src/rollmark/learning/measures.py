"""What is measured of a trial, and the names that `stop` and `pass_criteria` may use for it."""

import math
from collections import Counter, deque
from collections.abc import Collection, Mapping
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple

from rollmark import phrasing
from rollmark.envs.ends import End
from rollmark.errors import did_you_mean

RETURN = "episode_return_mean"
LENGTH = "episode_len_mean"
STEPS = "timesteps_total"
SECONDS = "time_total_s"
ITERATION = "training_iteration"
ENV_RATE = "env_steps_per_s"
LEARNER_RATE = "learner_steps_per_s"

OF_EPISODES = (RETURN, LENGTH)
EVALUATION = "evaluation/"
BUDGETS = (SECONDS, STEPS, ITERATION)  # these only grow, so a limit on one ends a trial
RATES = (ENV_RATE, LEARNER_RATE)
OWN_NAMES = (*OF_EPISODES, *(EVALUATION + name for name in OF_EPISODES), *BUDGETS, *RATES)

FAULT_RATE = "fault_rate"  # over the whole trial
ENDED_EPISODES = "ended_episodes"  # where env runners log the fields of each EndedEpisode
MAX_FAULT_SHARE = 0.1  # of the episodes in a mean
WARM_UP_SHARE = 0.2

_OLDER_NAMES = {
    "episode_reward_mean": RETURN,
    "num_env_steps_sampled": STEPS,
    "num_env_steps_sampled_lifetime": STEPS,
}
_RLLIB_GROUPS = ("env_runners/", "learners/", "timers/", "fault_tolerance/", "replay_buffer/", EVALUATION)


def measure_name(written: str) -> str:
    """Our name for any of Ray's spellings. Other paths into RLlib's results stay as they are."""
    path = written.replace("evaluation_results/", EVALUATION).replace("sampler_results/", "env_runners/")
    prefix = EVALUATION if path.startswith(EVALUATION) else ""
    bare = path.removeprefix(prefix).removeprefix("env_runners/")
    if (name := prefix + _OLDER_NAMES.get(bare, bare)) in OWN_NAMES:
        return name
    if path.startswith(_RLLIB_GROUPS):
        return path
    hint = did_you_mean(written, [*OWN_NAMES, *_OLDER_NAMES]) or f"; use one of {', '.join(OWN_NAMES)}"
    raise ValueError(f"unknown measure {written!r}{hint}")


def mean_return(measures: Mapping[str, float]) -> float | None:
    """Of the latest evaluation if there was one, else of training."""
    return measures.get(EVALUATION + RETURN, measures.get(RETURN))


class EndedEpisode(NamedTuple):
    score: float | None  # None after a fault
    length: int
    end: str
    error: str | None


class TooManyFaults(NamedTuple):
    reason: str
    all_lost: bool


class Measures:
    """Follows one trial through RLlib's results. `latest` holds the newest value of every measure."""

    def __init__(self, window: int, *, offline: bool = False) -> None:
        self.latest: dict[str, float] = {}
        self.unscored = Counter[str]()  # episodes by how they ended
        self.causes: dict[str, str] = {}  # the first of each such end
        self._episodes = 0
        self._lowest_score = math.inf
        self._advanced_at = 0.0
        self.curves: dict[str, list[tuple[float, float]]] = {RETURN: [], EVALUATION + RETURN: []}
        # Like the curves, but of each iteration's own episodes, so no window smooths or delays them.
        self.returns: dict[str, list[tuple[float, float]]] = {name: [] for name in self.curves}
        self._offline = offline
        self._recent: deque[EndedEpisode] = deque(maxlen=window)
        self._evaluated: list[EndedEpisode] = []  # in the latest evaluation
        self._progress: list[tuple[float, float, float]] = []  # seconds, steps sampled, steps trained

    def add(self, result: Mapping[str, Any], seconds: float) -> None:
        self.latest |= _numbers(result)
        played, evaluated = _episodes(result), _episodes(result.get("evaluation", {}))
        self._count(played + evaluated)
        self._recent.extend(played)
        self._evaluated = evaluated or self._evaluated
        self.latest |= self._means(self._recent, "") | self._means(self._evaluated, EVALUATION)

        sampled = self.latest.get("env_runners/num_env_steps_sampled_lifetime", 0)
        trained = self.latest.get("learners/__all_modules__/num_module_steps_trained_lifetime", 0)
        steps = trained if self._offline else sampled
        if steps > self.latest.get(STEPS, 0):
            self._advanced_at = seconds
        self._progress.append((seconds, sampled, trained))
        self.latest |= {SECONDS: seconds, STEPS: steps, **self._rates()}
        for name in self.curves.keys() & self.latest.keys():
            self.curves[name].append((self.latest[STEPS], self.latest[name]))
        fresh = self._means(played, "") | self._means(evaluated, EVALUATION)
        for name in self.returns.keys() & fresh.keys():
            self.returns[name].append((steps, fresh[name]))

    def unsettled(self) -> dict[str, str]:
        """The means that rest on so few episodes that a lucky one could carry them, each with the reason."""
        if len(self._recent) == self._recent.maxlen:
            return {}
        reason = (
            f"ended only {len(self._recent)} of the {self._recent.maxlen} episodes that its mean needs; "
            "let it run longer, or lower config.metrics_num_episodes_for_smoothing"
        )
        return dict.fromkeys(OF_EPISODES, reason)

    def stalled_seconds(self) -> float:
        return self.latest[SECONDS] - self._advanced_at

    def too_many_faults(self) -> TooManyFaults | None:
        for label, episodes in (("the last", self._recent), ("the last evaluation's", self._evaluated)):
            faults = Counter(episode.end for episode in episodes if episode.score is None)
            if faults.total() > MAX_FAULT_SHARE * len(episodes):
                return self._describe(faults, f"{label} {phrasing.count(len(episodes), 'episode')}")
        if self.unscored.total() > self._episodes / 2:
            return self._describe(self.unscored, phrasing.count(self._episodes, "episode"))
        return None

    def _describe(self, faults: Counter[str], among: str) -> TooManyFaults:
        causes = "; ".join(f"{count} × {end}: {self.causes[end]}" for end, count in faults.items())
        return TooManyFaults(
            f"{faults.total()} of {among} had no score ({causes})", set(faults) == {End.LOST}
        )

    def _count(self, episodes: list[EndedEpisode]) -> None:
        self._episodes += len(episodes)
        for episode in episodes:
            if episode.score is None:
                self.unscored[episode.end] += 1
                self.causes.setdefault(episode.end, str(episode.error))
            else:
                self._lowest_score = min(self._lowest_score, episode.score)
        if self._episodes:
            self.latest[FAULT_RATE] = self.unscored.total() / self._episodes

    def _means(self, episodes: Collection[EndedEpisode], prefix: str) -> dict[str, float]:
        """A fault counts as the lowest score yet, or crashing the hard episodes would raise the mean."""
        if not episodes or self._lowest_score == math.inf:
            return {}
        mean = fmean(self._lowest_score if one.score is None else one.score for one in episodes)
        return {prefix + RETURN: mean, prefix + LENGTH: fmean(one.length for one in episodes)}

    def _rates(self) -> dict[str, float]:
        """Warm-up lasts until the learner has trained, and for the first fifth of the time."""
        *earlier, (now, sampled, trained) = self._progress
        trained_points = [point for point in earlier if point[2] > 0]
        if not trained_points:
            return {}
        start = next(
            (point for point in trained_points if point[0] >= WARM_UP_SHARE * now), trained_points[-1]
        )
        rates = {LEARNER_RATE: (trained - start[2]) / (now - start[0])}
        return rates if self._offline else rates | {ENV_RATE: (sampled - start[1]) / (now - start[0])}


def _episodes(result: Mapping[str, Any]) -> list[EndedEpisode]:
    logged = result.get("env_runners", {}).get(ENDED_EPISODES)
    if isinstance(logged, tuple):  # RLlib unwraps a list of one item
        logged = [logged]
    if not isinstance(logged, list):  # and may give NaN for none
        return []
    return [EndedEpisode(*fields) for fields in logged]


def _numbers(results: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    numbers: dict[str, float] = {}
    for key, value in results.items():
        if isinstance(value, Mapping):
            numbers |= _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, Real) and not (math.isnan(value) and key.endswith("_lifetime")):
            numbers[f"{prefix}{key}"] = float(value)
    return numbers
