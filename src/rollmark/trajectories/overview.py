"""What a rollout adds up to, overall and by task, as the plain data that is printed and shown."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from rollmark.envs.spec import Json
from rollmark.errors import UsageError
from rollmark.rounding import is_below, is_close
from rollmark.trajectories.reader import EpisodeSteps, Rollout, StoredEpisode

PASSING_SCORE = 1.0
PASS_AT = (1, 2, 4, 8, 16, 32, 64)
_Z = 1.959964  # of a 95% interval


def overview(rollout: Rollout, pass_score: float | None = None) -> Json:
    scores, pass_score = _scores(rollout.episodes), passing_score(rollout, pass_score)
    is_binary = all(is_close(score, 0) or is_close(score, 1) for score in set(scores))
    tasks: list[Json] = [
        {"task": name, "arguments": json.loads(own[0].task), **_statistics(own, is_binary)}
        | {"pass_at_k": _pass_rates(_scores(own), pass_score), "no_signal": _is_constant(_scores(own))}
        for name, own in by_task(rollout).items()
    ]
    ks = [k for k in map(str, PASS_AT) if tasks and all(k in one["pass_at_k"] for one in tasks)]
    faults = (one for one in reversed(rollout.episodes) if one.score is None)
    summary = {
        "folder": str(rollout.folder),
        **played_by(rollout),
        "whole": not (rollout.damage or rollout.gaps),
        "damaged": rollout.damage,
        "incomplete": rollout.gaps,
        **_statistics(rollout.episodes, is_binary),
        "pass_score": pass_score,
        "pass_at_k": {k: fmean(one["pass_at_k"][k] for one in tasks) for k in ks},
        "errors": {one.end: {"episode": one.episode, "error": one.error} for one in faults},
        "retried": _retried(rollout),
        "seconds": dict(rollout.seconds) if rollout.timed else None,
        "timed": rollout.timed,
        "tasks": tasks,
    }
    if audit := rollout.manifest.get("audit"):
        named = [{**task, "name": rollout.name_of(task["task"])} for task in audit["tasks"]]
        summary["audit"] = {**audit, "tasks": named}
    return summary


def passing_score(rollout: Rollout, given: float | None) -> float | None:
    """Unless one is given, only scores from 0 to 1 have one."""
    if given is not None:
        if not math.isfinite(given):
            raise UsageError(f"--pass-score must be a number, not {given}")
        return given
    is_unbounded = any(is_below(score, 0) or is_below(1, score) for score in set(_scores(rollout.episodes)))
    return None if is_unbounded else PASSING_SCORE


def played_by(rollout: Rollout) -> Json:
    settings = rollout.settings
    if rollout.is_harbor:
        agent = settings.get("harbor_agent_import_path") or settings.get("harbor_agent_name")
        policy = " with ".join(filter(None, [agent, settings.get("model")]))
        return {"kind": "harbor", "env": "Harbor tasks", "policy": policy or None}
    env = settings.get("env") or {}
    source = next(filter(None, map(env.get, ("path", "gym", "space", "image", "url"))), None)
    policy = str(settings.get("policy") or "")
    return {"kind": "model" if rollout.is_model else "env", "env": source, "policy": policy or None}


def by_task(rollout: Rollout) -> dict[str, list[StoredEpisode]]:
    groups = defaultdict(list)
    for one in rollout.episodes:
        groups[rollout.task_names[one.task]].append(one)
    return dict(groups)


def episode_details(rollout: Rollout, episode: StoredEpisode, steps: EpisodeSteps) -> Json:
    details = {**episode._asdict(), "task": rollout.task_names[episode.task], **vars(steps)}
    del details["part"]
    details["retried"] = [fault._asdict() for fault in rollout.retried.get(episode.episode, [])]
    return details


def pass_at_k(scores: Sequence[float], k: int, passing: float) -> float:
    """The chance that one of k episodes passes, drawn without replacement from these."""
    return _chance_of_a_pass(len(scores), _failing(scores, passing), k)


def _failing(scores: Sequence[float], passing: float) -> int:
    return sum(is_below(score, passing) for score in scores)


def _chance_of_a_pass(episodes: int, failing: int, k: int) -> float:
    return 1 - math.comb(failing, k) / math.comb(episodes, k)


def _retried(rollout: Rollout) -> Json:
    """For each kind of fault that was tried again: how many attempts it ended, and the first of them."""
    kinds: Json = {}
    for faults in rollout.retried.values():
        for fault in faults:
            kind = kinds.setdefault(
                fault.end, {"attempts": 0, "episode": fault.episode, "error": fault.error}
            )
            kind["attempts"] += 1
    return kinds


def _scores(episodes: Sequence[StoredEpisode]) -> list[float]:
    return [one.score for one in episodes if one.score is not None]


def _statistics(episodes: Sequence[StoredEpisode], is_binary: bool) -> Json:
    from scipy.special import stdtrit  # slow to import, and every rollout imports this module

    scores = _scores(episodes)
    size, mean = len(scores), fmean(scores) if scores else None
    spread = low = high = None
    if mean is not None and size > 1:
        deviation = math.hypot(*(score - mean for score in scores)) / math.sqrt(size - 1)
        spread = 0.0 if _is_constant(scores) else deviation
        width = float(stdtrit(size - 1, 0.975)) * spread / math.sqrt(size)
        low, high = _wilson(min(max(mean, 0), 1), size) if is_binary else (mean - width, mean + width)
    return {
        "episodes": len(episodes),
        "scored": size,
        "steps": sum(one.steps for one in episodes),
        "score_mean": mean,
        "low": low,
        "high": high,
        "score_std": spread,
        "score_min": min(scores, default=None),
        "score_max": max(scores, default=None),
        "ends": dict(Counter(one.end for one in episodes).most_common()),
    }


def _wilson(rate: float, size: int) -> tuple[float, float]:
    """Student's interval would call four passes out of four certain."""
    centre = (rate * size + _Z**2 / 2) / (size + _Z**2)
    width = _Z * math.sqrt(size * rate * (1 - rate) + _Z**2 / 4) / (size + _Z**2)
    low = centre - width if rate > 0 else 0.0
    high = centre + width if rate < 1 else 1.0
    return low, high


def _pass_rates(scores: Sequence[float], passing: float | None) -> dict[str, float]:
    if passing is None:
        return {}
    failing = _failing(scores, passing)
    return {str(k): _chance_of_a_pass(len(scores), failing, k) for k in PASS_AT if k <= len(scores)}


def _is_constant(scores: Sequence[float]) -> bool:
    return len(scores) > 1 and is_close(min(scores), max(scores))
