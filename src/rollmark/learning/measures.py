"""What is measured of a trial, and the names that `stop` and `pass_criteria` may use for it."""

import math
from collections import deque
from collections.abc import Mapping
from numbers import Real
from typing import Any

from rollmark import phrasing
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

# Where env runners log (return, length) of each episode that has a score, and (end, cause) of the others.
SCORED_EPISODES = "scored_episodes"
UNSCORED_EPISODES = "unscored_episodes"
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


class Measures:
    """Follows one trial through RLlib's results. `latest` holds the newest value of every measure."""

    def __init__(self, window: int, *, offline: bool = False) -> None:
        self.latest: dict[str, float] = {}
        self.unscored: dict[str, int] = {}  # episodes by how they ended
        self._causes: dict[str, str] = {}
        self._scored = 0
        self._advanced_at = 0.0
        self.curves: dict[str, list[tuple[float, float]]] = {RETURN: [], EVALUATION + RETURN: []}
        # Like the curves, but of each iteration's own episodes, so no window smooths or delays them.
        self.returns: dict[str, list[tuple[float, float]]] = {name: [] for name in self.curves}
        self._offline = offline
        self._recent: deque[list[float]] = deque(maxlen=window)
        self._progress: list[tuple[float, float, float]] = []  # seconds, steps sampled, steps trained

    def add(self, result: Mapping[str, Any], seconds: float) -> None:
        self.latest |= _numbers(result)
        sampling = result.get("env_runners", {})
        evaluation = result.get("evaluation", {}).get("env_runners", {})
        scored, evaluated = _items(sampling, SCORED_EPISODES), _items(evaluation, SCORED_EPISODES)
        self._recent.extend(scored)
        self.latest |= _means(self._recent, "") | _means(evaluated, EVALUATION)
        self._scored += len(scored) + len(evaluated)
        for end, cause in _items(sampling, UNSCORED_EPISODES) + _items(evaluation, UNSCORED_EPISODES):
            self.unscored[end] = self.unscored.get(end, 0) + 1
            self._causes.setdefault(end, cause)

        sampled = self.latest.get("env_runners/num_env_steps_sampled_lifetime", 0)
        trained = self.latest.get("learners/__all_modules__/num_module_steps_trained_lifetime", 0)
        steps = trained if self._offline else sampled
        if steps > self.latest.get(STEPS, 0):
            self._advanced_at = seconds
        self._progress.append((seconds, sampled, trained))
        self.latest |= {SECONDS: seconds, STEPS: steps, **self._rates()}
        for name in self.curves.keys() & self.latest.keys():
            self.curves[name].append((self.latest[STEPS], self.latest[name]))
        fresh = _means(scored, "") | _means(evaluated, EVALUATION)
        for name in self.returns.keys() & fresh.keys():
            self.returns[name].append((steps, fresh[name]))

    def is_settled(self, name: str) -> bool:
        """False while a mean rests on so few episodes that a lucky one could carry it."""
        return name not in OF_EPISODES or len(self._recent) == self._recent.maxlen

    def stalled_seconds(self) -> float:
        return self.latest[SECONDS] - self._advanced_at

    def mostly_faults(self) -> str | None:
        """Why the means say little, if most episodes had no score."""
        if (faults := sum(self.unscored.values())) <= self._scored:
            return None
        causes = "; ".join(f"{count} × {end}: {self._causes[end]}" for end, count in self.unscored.items())
        return f"{faults} of {phrasing.count(faults + self._scored, 'episode')} had no score ({causes})"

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


def _items(results: Mapping[str, Any], key: str) -> list[Any]:
    items = results.get(key)
    # RLlib unwraps a list of one item, and may give NaN for none.
    return items if isinstance(items, list) else [items] if isinstance(items, tuple) else []


def _means(episodes: deque[list[float]] | list[list[float]], prefix: str) -> dict[str, float]:
    """Rounded, so that rewards which add up to 0.3 on paper meet a threshold of 0.3."""
    means = (float(f"{sum(column) / len(column):.12g}") for column in zip(*episodes, strict=True))
    return dict(zip((prefix + name for name in OF_EPISODES), means, strict=False))


def _numbers(results: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    numbers: dict[str, float] = {}
    for key, value in results.items():
        if isinstance(value, Mapping):
            numbers |= _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, Real) and not (math.isnan(value) and key.endswith("_lifetime")):
            numbers[f"{prefix}{key}"] = float(value)
    return numbers
