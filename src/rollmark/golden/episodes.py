"""Turns what an env said into a golden episode, and compares the two."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.sandbox import Confinement
from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.volatile import VARIES, Varying, fits
from rollmark.golden.file import GoldenEpisode, Step
from rollmark.golden.playing import confined_env
from rollmark.rollout.replay import ABSENT, PAUSE_SECONDS, Difference, differences
from rollmark.rounding import is_alike
from rollmark.system.secrets import redactor

MAX_CHARACTERS = 4000  # of a value that is spelt out
NOT_YET = "not yet"  # the end of an episode whose actions ran out first
_ROOT = "observation"


class Recording(NamedTuple):
    outcome: PlayOutcome
    episode: GoldenEpisode | None  # None if two plays were not paid alike


def record(spec: EnvSpec, confinement: Confinement, episodes: Sequence[GoldenEpisode]) -> list[Recording]:
    """Plays them twice, in two processes and in opposite orders, to find what varies."""
    with confined_env(spec, confinement) as env:
        first = [env.play(one.reset, actions_of(one)) for one in episodes]
    with confined_env(spec, confinement) as env:
        again = [
            env.play(one.reset, actions_of(one), 0 if number else PAUSE_SECONDS)
            for number, one in enumerate(reversed(episodes))
        ][::-1]
    varying, repeats = Varying(), list(map(is_paid_alike, first, again))
    for one, other, has_repeated in zip(first, again, repeats, strict=True):
        if has_repeated:
            for pair in zip(one.replies, other.replies, strict=True):
                varying.learn(_shown(pair[0]), _shown(pair[1]), _ROOT)
    return [
        Recording(outcome, _recorded(episode, outcome, varying) if has_repeated else None)
        for episode, outcome, has_repeated in zip(episodes, first, repeats, strict=True)
    ]


def actions_of(episode: GoldenEpisode) -> list[Json]:
    return [step.action for step in episode.steps]


def is_paid_alike(one: PlayOutcome, other: PlayOutcome) -> bool:
    rewards = [[reply["reward"] for reply in outcome.replies[1:]] for outcome in (one, other)]
    is_as_long = len(one.replies) == len(other.replies)
    return (
        is_as_long and one.end == other.end and is_alike([rewards[0], one.score], [rewards[1], other.score])
    )


def varying_fields(episode: GoldenEpisode) -> set[str]:
    written = [episode.observation or {}, *(step.observation for step in episode.steps)]
    names = (name for fields in written for name, value in fields.items() if VARIES in str(value))
    return {Difference(0, f"{_ROOT}.{name}", None, None).kind for name in names}


def compare(episode: GoldenEpisode, outcome: PlayOutcome) -> Iterator[Difference]:
    """In the order of play. An observation belongs to the step that saw it, as in a rollout."""
    written = [episode.observation or {}, *(step.observation for step in episode.steps)]
    expected: Json = {}
    for at, (changes, reply) in enumerate(zip(written, outcome.replies, strict=False)):
        if at and (episode.is_recorded or episode.steps[at - 1].reward is not None):
            yield from differences(episode.steps[at - 1].reward, reply["reward"], "reward", at - 1)
        expected = expected | changes if episode.is_recorded else changes
        seen = dict(_flat(_shown(reply), expected))
        for name in expected | seen if episode.is_recorded else expected:
            then, now = expected.get(name, ABSENT), seen.get(name, ABSENT)
            if not (fits(then, now) or is_alike(then, _short(now))):
                yield Difference(at, f"{_ROOT}.{name}", then, now)
    played, end = len(outcome.actions), _end_of(outcome)
    is_cut_short = played + bool(outcome.error) < len(episode.steps)
    if is_cut_short or ((episode.end or outcome.error) and end != episode.end):
        step = played if outcome.error else max(played - 1, 0)
        now = f"{end}: {outcome.error}" if outcome.error else end
        yield Difference(step, "end", NOT_YET if is_cut_short else episode.end or "done", now)
    elif episode.score is not None:
        yield from differences(episode.score, outcome.score, "score", max(played - 1, 0))


def _recorded(episode: GoldenEpisode, outcome: PlayOutcome, varying: Varying) -> GoldenEpisode:
    """What is written and still fits stays, so a <varies> that a person put in is kept."""
    written = [episode.observation or {}, *(step.observation for step in episode.steps)]
    expected: Json = {}
    before: Json = {}
    changes = []
    for old, reply in zip(written, outcome.replies, strict=False):
        expected |= old
        shown = _shown(reply)
        unmasked = dict(_flat(shown, expected))
        now = {name: _short(value) for name, value in _flat(varying.masked(shown, _ROOT), expected)}
        for name in now.keys() & expected.keys() & unmasked.keys():
            if VARIES not in str(now[name]) and fits(expected[name], unmasked[name]):
                now[name] = expected[name]
        changed = {name: one for name, one in now.items() if not is_alike(before.get(name, ABSENT), one)}
        changes.append(changed | {name: ABSENT for name in before if name not in now})
        before = now
    steps = [
        Step(action=step.action, reward=reply["reward"], observation=changed)
        for step, reply, changed in zip(episode.steps, outcome.replies[1:], changes[1:], strict=False)
    ]
    if outcome.error and outcome.replies:
        steps += [Step(action=step.action) for step in episode.steps[len(steps) :][:1]]
    return GoldenEpisode(
        name=episode.name,
        reset=episode.reset,
        observation=changes[0] if changes else {},
        steps=steps,
        end=_end_of(outcome),
        score=None if outcome.error else float(f"{outcome.score:.12g}"),
    )


def _end_of(outcome: PlayOutcome) -> str:
    return NOT_YET if outcome.end == End.GAVE_UP else str(outcome.end)


def _shown(reply: Json) -> Json:
    """All that a client can read in it, with secrets masked. OpenEnv may send the metadata twice."""
    metadata = {"metadata": reply["metadata"]} if reply.get("metadata") else {}
    shown: Json = redactor().parsed(metadata | reply["observation"])
    return shown


def _flat(value: Any, expected: Json, name: str = "") -> Iterator[tuple[str, Any]]:
    """A field for each value, so that a list which grows adds lines. A list of numbers is one value."""
    if expected.get(name) == VARIES or (name and not value):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(item, expected, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        for at, item in enumerate(value):
            yield from _flat(item, expected, f"{name}[{at}]")
    else:
        yield name, value


def _short(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    text = value if isinstance(value, str) else dumps(value).decode()
    if len(text) <= MAX_CHARACTERS or VARIES in text:
        return value
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"{text[:200]}… ({len(text):,} characters, SHA-256 {digest})"
