"""Plays an episode's recorded actions on an env again, and finds what differs. It needs no Ray."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rollmark.envs.actions import LIST_TOOLS, Actions
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.masks import FLAGS_FIELD
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.envs.threads import GuardedSession
from rollmark.envs.volatile import VARIES, Varying, fits
from rollmark.errors import InfraError, RollmarkError
from rollmark.phrasing import some
from rollmark.rollout.actors.player import ATTEMPTS
from rollmark.rollout.progress import progress_bar
from rollmark.system.secrets import redactor
from rollmark.trajectories.reader import EpisodeSteps, Rollout, StoredEpisode
from rollmark.trajectories.trajectory import NO_NUMBER

NO_FIELD = "(absent)"  # shown for a field that one side lacks
NOT_YET = "not yet"  # the end of an episode whose actions ran out first
PAUSE_SECONDS = 1.1  # in a second play, so that a clock of whole seconds moves
_REPEATABLE = (End.ENV_ERROR, End.INVALID_ACTION)  # the faults that the same actions should bring again


class Difference(NamedTuple):
    step: int  # as in the steps table; the final observation counts as one more
    field: str
    recorded: Any
    replayed: Any

    @property
    def kind(self) -> str:
        """The field, whichever item of a list it is in."""
        return re.sub(r"\[\d+\]", "[]", self.field)


@dataclass
class Replay:
    asked: int
    episodes: int = 0
    empty: int = 0  # of those, the ones with neither a step nor a score
    steps: int = 0
    rewards_changed: int = 0
    differences: dict[StoredEpisode, Difference] = field(default_factory=dict)  # the first of each
    lost: list[str] = field(default_factory=list)  # a cause for each episode that infrastructure ended
    notes: list[str] = field(default_factory=list)
    changed_fields: set[str] = field(default_factory=set)  # also after an episode's first difference
    ignored: set[str] = field(default_factory=set)  # the fields that vary, wholly or in some words

    def add(self, episode: StoredEpisode, found: Sequence[Difference]) -> None:
        self.episodes += 1
        self.rewards_changed += len({one.step for one in found if one.field.startswith("reward")})
        self.changed_fields |= {one.kind for one in found}
        if found:
            self.differences[episode] = found[0]

    def require_no_change(self, folder: Path) -> None:
        if self.differences:
            raise RollmarkError(f"the replay differs from {folder}")
        if self.lost:
            raise InfraError(f"{len(self.lost):,} of the episodes could not be replayed: {self.lost[0]}")
        played = self.episodes - self.empty
        if not played or 2 * played < self.asked:
            raise RollmarkError(f"only {played:,} of {self.asked:,} had a step to replay, which is no pass")


def replay(
    rollout: Rollout, episodes: Sequence[StoredEpisode], spec: EnvSpec, placement: Placement | None
) -> Replay:
    """One session plays them in turn, so that no episode disturbs another."""
    result = Replay(len(episodes))
    usable = [one for one in episodes if one.part and (not _is_empty(one) or one.end in _REPEATABLE)]
    if left_out := len(episodes) - len(usable):
        result.notes.append(f"{left_out:,} of the episodes had no recorded step, and were left out.")
    if not usable:
        return result
    repeated_faults = []
    with (
        open_host(spec, placement or "server") as host,
        closing(host.session()) as session,
        progress_bar(len(usable), 0) as advance,
    ):
        takes_tools = rollout.is_model and Actions(spec, host.schema()).takes_tools
        player = _Replayer(spec, session, rollout.is_model, takes_tools)
        host.enter_folder()
        for episode, steps in rollout.read(usable):
            try:
                found = player.play(episode, steps)
                if {one.kind for one in found} - result.changed_fields:
                    found = player.play_again(episode, steps, found)
            except Fault as fault:
                result.lost.append(fault.cause)
                break  # the rest would each wait for the same server
            result.add(episode, found)
            result.empty += _is_empty(episode)
            if player.repeated_fault:
                repeated_faults.append(f"episode {episode.episode}: {player.repeated_fault}")
            result.steps += player.steps
            advance(1)
    result.ignored = player.ignored
    if player.unrepeated:
        result.notes.append(
            f"Two replays of an episode differ in {some(sorted(player.unrepeated))}, so the env does not "
            "repeat itself for a seed; see `rollmark check`."
        )
    if repeated_faults:
        again = f"{len(repeated_faults):,} of the episodes ended in their fault again"
        result.notes.append(f"{again}, such as {repeated_faults[0]}")
    return result


def _is_empty(episode: StoredEpisode) -> bool:
    return not episode.steps and episode.score is None


def differences(recorded: Any, replayed: Any, name: str, step: int) -> Iterator[Difference]:
    """Either side may be masked."""
    if VARIES in (recorded, replayed):
        return
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key in recorded | replayed:
            yield from differences(
                recorded.get(key, NO_FIELD), replayed.get(key, NO_FIELD), f"{name}.{key}", step
            )
    elif isinstance(recorded, list) and isinstance(replayed, list) and len(recorded) == len(replayed):
        for at, (old, new) in enumerate(zip(recorded, replayed, strict=True)):
            yield from differences(old, new, f"{name}[{at}]", step)
    elif not (fits(recorded, replayed) or fits(replayed, recorded)):
        yield Difference(step, name, recorded, replayed)


class _Replayer:
    def __init__(self, spec: EnvSpec, session: GuardedSession, is_model: bool, takes_tools: bool) -> None:
        self._spec, self._session, self._is_model, self._takes_tools = spec, session, is_model, takes_tools
        self.steps = 0  # of the latest episode
        self.repeated_fault: str | None = None  # with which that ended, as it had in the rollout
        self.ignored: set[str] = set()
        self.unrepeated: set[str] = set()  # what varies, and cannot be ignored
        self._varying = Varying()
        self._seen: list[Any] = []  # the latest episode's observations

    def play_again(
        self, stored: StoredEpisode, steps: EpisodeSteps, found: list[Difference]
    ) -> list[Difference]:
        """Finds which of the differences are only the env differing from itself."""
        first = self._seen
        again = self.play(stored, steps, PAUSE_SECONDS)
        if _in_rewards_or_score(found) != _in_rewards_or_score(again):
            self.unrepeated.add("the rewards")
            return found
        for one, other in zip(first, self._seen, strict=False):
            self._varying.learn(one, other, "observation")
        if self._varying.by_chance:
            self.unrepeated |= self._varying.by_chance
            self._varying = Varying()
            return found
        return self.play(stored, steps)

    def play(self, stored: StoredEpisode, steps: EpisodeSteps, pause: float = 0) -> list[Difference]:
        """Raises the Fault of a session that is lost at every attempt."""
        attempts = 0
        while True:
            found: list[Difference] = []
            try:
                for difference in self._compare(stored, steps, pause):  # those before a fault are kept
                    found.append(difference)
            except Fault as fault:
                if fault.end == stored.end and fault.end in _REPEATABLE and self.steps == stored.steps:
                    self.repeated_fault = f"{fault.end}: {fault.cause}"
                    return found
                attempts += 1
                if fault.end in (End.LOST, End.TIMEOUT) and attempts < ATTEMPTS:
                    continue
                if fault.end == End.LOST and not found:
                    raise
                found.append(Difference(self.steps, "end", stored.end, f"{fault.end}: {fault.cause}"))
            return found

    def _compare(self, stored: StoredEpisode, steps: EpisodeSteps, pause: float) -> Iterator[Difference]:
        def changed(name: str, recorded: str | None, replayed: Any, step: int) -> list[Difference]:
            if recorded is None:  # a fault ended the episode before it was seen
                return []
            then = json.loads(recorded)
            if self._spec.gym and name == "observation" and FLAGS_FIELD not in then:
                replayed = {**replayed}
                replayed.pop(FLAGS_FIELD, None)  # older rollouts hold no masks of such envs
            if name == "observation":
                self._seen.append(replayed)
            if not (found := list(differences(then, replayed, name, step))):
                return []
            then, replayed = redactor().parsed([then, replayed])  # a secret is masked in what was recorded
            if name == "observation":
                replayed = self._varying.masked(replayed, name)
            left = list(differences(then, replayed, name, step))
            self.ignored |= {one.kind for one in found} - {one.kind for one in left}
            return left

        self.steps, self.repeated_fault, self._seen = 0, None, []
        seen = [*steps.observations, steps.final_observation]
        episode = Episode(self._spec, self._session.reset(stored.reset_arguments()))
        yield from changed("observation", seen[0], episode.observation, 0)
        if pause:
            time.sleep(pause)
        if self._takes_tools:
            self._session.step(LIST_TOOLS)  # as the model's rollout did, without recording it
        for step, action in enumerate(steps.actions):
            if episode.end:
                yield Difference(max(step - 1, 0), "end", NOT_YET, str(episode.end))
                return
            episode.advance(reply := self._session.step(action.encode()))
            self.steps += 1
            yield from changed("reward", steps.env_rewards[step], reply["reward"], step)
            yield from changed("observation", seen[step + 1], episode.observation, step + 1)
        last = max(stored.steps - 1, 0)
        if stored.score is None and stored.error != NO_NUMBER:
            if episode.end:
                yield Difference(last, "end", NOT_YET, str(episode.end))
            elif steps.failed_action and stored.end in _REPEATABLE:
                episode.advance(self._session.step(steps.failed_action.encode()))
                yield Difference(stored.steps, "end", stored.end, str(episode.end or NOT_YET))
            return
        has_model_stopped = self._is_model and (stored.end != End.DONE or self._takes_tools)
        if not episode.end and (has_model_stopped or stored.end == End.GAVE_UP):
            episode.finish()  # the player stopped, and not the env
        elif episode.end != stored.end:
            yield Difference(last, "end", stored.end, str(episode.end or NOT_YET))
            return
        yield from differences(stored.score or 0.0, episode.score, "score", last)


def _in_rewards_or_score(found: Sequence[Difference]) -> list[Difference]:
    """A fault's words may hold an address or an id."""
    return [one for one in found if one.field != "end" and not one.field.startswith("observation")]
