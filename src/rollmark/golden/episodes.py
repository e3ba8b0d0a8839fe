"""Turns what an env said into a golden episode, and compares the two."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.sandbox import Confinement
from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.volatile import Varying, fits
from rollmark.golden.file import Digests, GoldenEpisode, GoldenStep
from rollmark.golden.observations import (
    ROOT,
    changes_in,
    digests_of,
    fields_of,
    observation_in,
    reward_in,
    shortened,
    tidied,
)
from rollmark.golden.playing import confined_env
from rollmark.rollout.replay import NO_FIELD, NOT_YET, PAUSE_SECONDS, Difference, differences
from rollmark.rounding import is_alike

SPELT_CHARACTERS = 24_000  # of the episodes that are spelt out in a new file
DIGEST = "(a digest)"


class TwoPlays(NamedTuple):
    first: PlayOutcome
    second: PlayOutcome

    @property
    def is_paid_alike(self) -> bool:
        one, other = ([[reply["reward"] for reply in play.replies], play.end, play.score] for play in self)
        return is_alike(one, other)


def play_twice(spec: EnvSpec, confinement: Confinement, episodes: Sequence[GoldenEpisode]) -> list[TwoPlays]:
    """In two processes, each time as a replay will: in their order, in one session."""

    def play_all(pause: float) -> list[PlayOutcome]:
        with confined_env(spec, confinement) as env:
            return [
                env.play(episode.reset, episode.actions, pause if number == 0 else 0)
                for number, episode in enumerate(episodes)
            ]

    return list(map(TwoPlays, play_all(0), play_all(PAUSE_SECONDS)))


class Recorder:
    """Writes and compares the episodes of one env, without what varies in it."""

    def __init__(self, spec: EnvSpec, varying: Varying) -> None:
        self._folder = spec.folder if spec.path else None
        self.varying = varying

    def learn(self, plays: TwoPlays) -> None:
        for one, other in zip(
            self._observations(plays.first), self._observations(plays.second), strict=False
        ):
            for name in one | other:
                self.varying.learn(one.get(name), other.get(name), f"{ROOT}.{name}")

    def record_all(
        self, episodes: Sequence[GoldenEpisode], outcomes: Sequence[PlayOutcome]
    ) -> list[GoldenEpisode]:
        """The earliest that fit are spelt out, and the others get digests."""
        recorded, room = [], SPELT_CHARACTERS
        starts = set()  # which the file shares
        for episode, outcome in zip(episodes, outcomes, strict=True):
            spelt = self.record(episode, outcome, as_digests=False)
            start = repr(spelt.observation)
            size = sum(len(repr(step)) for step in spelt.steps) + (0 if start in starts else len(start))
            if size <= room:
                room -= size
                starts.add(start)
                recorded.append(spelt)
            else:
                recorded.append(self.record(episode, outcome, as_digests=True))
        return recorded

    def record(self, episode: GoldenEpisode, outcome: PlayOutcome, *, as_digests: bool) -> GoldenEpisode:
        observations = self._masked(outcome) or [{}]
        first, *later = changes_in([{} if as_digests else _spelt_out(one) for one in observations])
        steps = [
            GoldenStep(action=action, reward=reward_in(reply), observation=changes)
            for action, reply, changes in zip(episode.actions, outcome.replies[1:], later, strict=False)
        ]
        if outcome.error and outcome.replies and len(steps) < len(episode.actions):
            steps.append(GoldenStep(action=episode.actions[len(steps)]))  # the one that failed
        return GoldenEpisode(
            name=episode.name,
            reset=episode.reset,
            observation=None if as_digests else first,
            steps=steps,
            end=_end_of(outcome),
            score=None if outcome.error else tidied(outcome.score),
            digests=digests_of(observations) if as_digests else None,
        )

    def compare(self, episode: GoldenEpisode, outcome: PlayOutcome) -> Iterator[Difference]:
        """What was paid comes first. An observation belongs to the step that saw it, as in a rollout."""
        yield from _results_that_differ(episode, outcome)
        if not episode.is_recorded:
            yield from _unlike_known_answer(episode, self._observations(outcome))
        elif episode.digests is None:
            yield from _fields_that_differ(episode, self._masked(outcome))
        elif outcome.replies:
            yield from _digests_that_differ(episode.digests, self._masked(outcome))

    def _observations(self, outcome: PlayOutcome) -> list[Json]:
        return [observation_in(reply, self._folder) for reply in outcome.replies]

    def _masked(self, outcome: PlayOutcome) -> list[Json]:
        return [self.varying.masked(observation, ROOT) for observation in self._observations(outcome)]


def _results_that_differ(episode: GoldenEpisode, outcome: PlayOutcome) -> Iterator[Difference]:
    played, end = len(outcome.actions), _end_of(outcome)
    last = max(played - 1, 0)
    is_cut_short = played + bool(outcome.error) < len(episode.steps)
    expected_end = NOT_YET if is_cut_short else episode.end
    if outcome.error and end != expected_end:
        yield Difference(played, "end", expected_end or "done", f"{end}: {outcome.error}")
    for at, (step, reply) in enumerate(zip(episode.steps, outcome.replies[1:], strict=False)):
        if episode.is_recorded or step.reward is not None:
            yield from differences(step.reward, reward_in(reply), "reward", at)
    if outcome.error:
        return
    if is_cut_short or expected_end not in (None, end):
        yield Difference(last, "end", expected_end, end)
    elif episode.score is not None:
        yield from differences(episode.score, tidied(outcome.score), "score", last)


def _unlike_known_answer(episode: GoldenEpisode, observations: list[Json]) -> Iterator[Difference]:
    for at, (step, observation) in enumerate(zip(episode.steps, observations[1:], strict=False), 1):
        seen = dict(fields_of(observation))
        for name, expected in fields_of(step.observation):
            if not fits(expected, now := seen.get(name, NO_FIELD)):
                yield Difference(at, f"{ROOT}.{name}", expected, now)


def _fields_that_differ(episode: GoldenEpisode, observations: list[Json]) -> Iterator[Difference]:
    written = [episode.observation or {}, *(step.observation for step in episode.steps)]
    expected: Json = {}
    for at, (changes, observation) in enumerate(zip(written, observations, strict=False)):
        expected |= changes
        seen = _spelt_out(observation)
        for name in expected | seen:
            then, now = expected.get(name, NO_FIELD), seen.get(name, NO_FIELD)
            if not is_alike(then, now):
                yield Difference(at, f"{ROOT}.{name}", then, now)


def _digests_that_differ(expected: Digests, observations: list[Json]) -> Iterator[Difference]:
    """Each field is placed at the first step that differs."""
    seen = digests_of(observations)
    steps = zip_longest(expected.steps.split(), seen.steps.split())
    at = next((at for at, (then, now) in enumerate(steps) if then != now), len(observations))
    if at == len(observations):
        return  # if the episode was longer, its end has said so
    names = [
        name for name in expected.fields | seen.fields if expected.fields.get(name) != seen.fields.get(name)
    ]
    changed_there = changes_in(observations)[at]
    if at == 0:
        yield Difference(at, ROOT, DIGEST, observations[at])
    elif not names:  # a field is gone, or should be
        names = [name for name, value in changed_there.items() if value == NO_FIELD]
        if not names:
            yield Difference(at, ROOT, DIGEST, observations[at])
    for name in sorted(names, key=lambda name: name not in changed_there):
        yield Difference(at, f"{ROOT}.{name}", DIGEST, observations[at].get(name, NO_FIELD))


def _spelt_out(observation: Json) -> Json:
    return {name: shortened(value) for name, value in fields_of(observation)}


def _end_of(outcome: PlayOutcome) -> str:
    return NOT_YET if outcome.end == End.GAVE_UP else str(outcome.end)
