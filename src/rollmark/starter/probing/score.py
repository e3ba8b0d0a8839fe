"""Which field of a reply is an episode's score."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rollmark.diagnostics.check.play import looks_like_running_score, may_be_running_score
from rollmark.envs.json_schema import resolved
from rollmark.envs.paths import ABSENT, names_in
from rollmark.envs.scoring import ALL_PARTS, Tally, likely_total, score_at
from rollmark.envs.session import Fault
from rollmark.envs.spec import Json, Score
from rollmark.starter.probing.prober import ProbedEpisode

# The likeliest first.
GRADES = (
    *("final_score", "final_grade", "grader_score", "graded_score", "grade", "task_score"),
    *("episode_score", "normalized_score", "rubric_reward", "score"),
)


@dataclass(frozen=True)
class LikelyScore:
    source: str
    reduce: str
    why: str
    others: Sequence[str] = ()  # fields that look like a grade too

    @property
    def as_written(self) -> Json:
        return {"from": self.source, "reduce": self.reduce}


def likely_score(schema: Json, played: Sequence[ProbedEpisode]) -> LikelyScore | None:
    """None where the plain sum of the rewards is all there is."""
    reward = _likely_reward(played)
    paid = score_each(Score.model_validate(reward.as_written if reward else {}), played)
    grades = _grades(schema, played)
    for source in grades:
        graded = score_each(Score.model_validate({"from": source, "reduce": "last"}), played)
        is_total = any(graded) and all(_same(one, other) for one, other in zip(graded, paid, strict=True))
        if is_total:
            return reward  # which pays the same, and sooner
        if not (_is_each_steps_reward(source, reward, played) or _is_not_the_agents(source)):
            why = "It looks like the env's grade, and the rewards like shaping."
            return LikelyScore(source, "last", why, [other for other in grades if other != source])
    return reward


def score_each(rule: Score, played: Sequence[ProbedEpisode]) -> list[float | None]:
    return [_score(rule, episode) if episode.end and not episode.error else None for episode in played]


def is_ever_a_number(rule: Score, played: Sequence[ProbedEpisode]) -> bool:
    values = (_at(reply, rule.source) for episode in played for reply in episode.replies)
    return any(isinstance(value, int | float) for value in values)


def pays_on_the_way(rule: Score, played: Sequence[ProbedEpisode]) -> bool:
    return any(_at(reply, rule.source) for episode in played for reply in episode.replies[:-1])


def may_pay_for_idling(rule: Score, played: Sequence[ProbedEpisode]) -> bool:
    return rule.reduce == "sum" and may_be_running_score(_series(rule.source, played))


def _series(source: str, played: Sequence[ProbedEpisode]) -> list[list[float]]:
    return [[_number(reply, source) for reply in episode.replies] for episode in played]


def _score(rule: Score, episode: ProbedEpisode) -> float | None:
    tally = Tally(rule)
    try:
        for reply in episode.replies:
            tally.add(reply)
    except Fault as fault:
        episode.end, episode.error = fault.end, fault.cause
        return None
    if rule.reduce != "sum" and any(_at(reply, rule.source) is not None for reply in episode.replies):
        tally.finish()
    return tally.score


def _likely_reward(played: Sequence[ProbedEpisode]) -> LikelyScore | None:
    rewards = (reply.get("reward") for episode in played for reply in episode.replies)
    total = next((likely_total(reward) for reward in rewards if isinstance(reward, dict)), None)
    source = f"reward.{total}" if total else "reward"
    if looks_like_running_score(_series(source, played)):
        return LikelyScore(
            source, "difference", "It looks like a running score, whose sum would pay for idling."
        )
    if total == ALL_PARTS:
        return LikelyScore(source, "sum", "The reward is a mapping with no total, so this adds up its parts.")
    why = "The reward is a mapping, and this looks like its total."
    return LikelyScore(source, "sum", why) if total else None


def _grades(schema: Json, played: Sequence[ProbedEpisode]) -> list[str]:
    """A field of the schema counts even if random play never earned a grade."""
    declared = resolved(schema.get("observation")).get("properties", {})
    paths = [
        f"observation.{name}"
        for name, field in declared.items()
        if field.get("type") in ("number", "integer")
    ]
    paths += [path for episode in played for reply in episode.replies[-1:] for path in _numbers(reply)]
    found = [
        path
        for path in dict.fromkeys(paths)
        if path.rpartition(".")[2] in GRADES
        and path.startswith(("observation.", "metadata."))
        # OpenEnv sends the metadata twice.
        and not (path.startswith("observation.metadata.") and path.removeprefix("observation.") in paths)
    ]
    return sorted(found, key=lambda path: (GRADES.index(path.rpartition(".")[2]), path.count(".")))


def _is_each_steps_reward(source: str, reward: LikelyScore | None, played: Sequence[ProbedEpisode]) -> bool:
    replies = [reply for episode in played for reply in episode.replies]
    paid = reward.source if reward else "reward"
    return any(_at(reply, source) for reply in replies) and all(
        _same(_number(reply, source), _number(reply, paid)) for reply in replies
    )


def _is_not_the_agents(source: str) -> bool:
    """A bare `score` deep in an observation is as often an applicant's or a search hit's."""
    *parents, name = names_in(source)
    return (
        name in ("score", "grade")
        and len(parents) > 1
        and not any(word in parents[-1] for word in ("info", "grad", "result", "metadata", "final", "eval"))
    )


def _same(one: float | None, other: float | None) -> bool:
    return one is None or other is None or math.isclose(one, other, abs_tol=1e-3)


def _numbers(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, f"{path}.{key}" if path else key)
    elif type(value) in (int, float):
        yield path


def _number(reply: Any, source: str) -> float:
    value = _at(reply, source)
    return value if isinstance(value, int | float) else 0.0


def _at(reply: Any, source: str) -> Any:
    value = score_at(reply, names_in(source))
    return None if value is ABSENT else value
