"""State that outlives an episode, or that sessions share. These jobs need a process that has not played."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.findings import Finding, quoted
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, Plan
from rollmark.audit.player import PlanPlayer
from rollmark.audit.variation import differing, fields_of, shows_chance
from rollmark.envs.session import Session

REPEATS, MIN_REPEATS = 12, 6
SETTLED = 5  # rounds without a change. Chance does not settle, as a budget that is used up does
MAX_STEPS = 30
COVERING = 5
MORE_SCRIPTS = 4

Script = list[tuple[Case, Plan]]


@dataclass
class Repeats:
    rounds: list[
        list[PlayOutcome]
    ]  # the script's episodes several times in one session, and last in a new one
    clocks: set[str] = field(default_factory=set)  # the fields that change when the env is slowed

    @property
    def took_other_branches(self) -> bool:
        """Then the env remembers something, though it may only be a cache."""
        return any(one.branches != other.branches for one, other in zip(*self.rounds[:2], strict=True))


def scripts_for(evidence: SearchEvidence, covering: list[PlayOutcome]) -> list[Script]:
    """First those that did not repeat, two of the best, and those that reach the most. Then others."""
    first = [*map(evidence.best_of, evidence.one_for_each_task(2)), *covering[:COVERING]]
    others = [study.kept[-COVERING:] for study in reversed(evidence.studies[-MORE_SCRIPTS:])]
    scripts = [[*evidence.setting.unrepeated, *_script(first)], *map(_script, others)]
    return list(filter(None, scripts))


def _script(episodes: Iterable[PlayOutcome | None]) -> Script:
    return [(one.case, one.actions) for one in episodes if one and one.actions and not one.error]


def repeated(player: PlanPlayer, script: Script) -> Repeats:
    player.session.close()
    first = _play(player, player.until(0.06, script))  # as many as can be played ten times more
    script = script[: len(first)]
    rounds = [first, _play(player, script)]
    if all(_fields(one) == _fields(other) for one, other in zip(*rounds, strict=True)):
        return Repeats([*rounds, rounds[0]])
    while len(rounds) < REPEATS and (len(rounds) < MIN_REPEATS or player.used < 0.3):
        rounds.append(_play(player, script))
    with player.slowed():
        slow = _play(player, script)
    later = _play(player, script)
    # Memory does not come back to where it was, as the time that a step takes does.
    clocks = {
        name
        for before, during, after in zip(rounds[-1], slow, later, strict=True)
        for name in differing(before, during)
        if _size(_fields(during).get(name, []))
        > max(_size(_fields(one).get(name, [])) for one in (before, after))
    }
    player.session.close()
    return Repeats([*rounds, _play(player, script)], clocks - {"reward"})


def after_resets(player: PlanPlayer, script: Script) -> list[PlayOutcome]:
    """As the second round of `repeated`, had the first taken no step."""
    player.session.close()
    _play(player, [(case, []) for case, _ in script])
    return _play(player, script)


def played_once(player: PlanPlayer, script: Script) -> list[PlayOutcome]:
    """As the first round of `repeated`."""
    player.session.close()
    return _play(player, script)


def suspects(repeats: Repeats) -> list[tuple[int, str]]:
    """The fields that change as memory does, and not as chance does: once, or ever one way."""
    rounds = repeats.rounds
    settling, growing, has_chance = [], [], False
    for at in range(len(rounds[0])):
        traces = [_fields(played[at]) for played in rounds[:-1]]
        for name in {**traces[0], **traces[1]}:
            series = [trace.get(name, []) for trace in traces]
            if name in repeats.clocks or all(one == series[0] for one in series):
                continue
            sizes = list(map(_size, series))
            rises, falls = ([a < b for a, b in pairwise(sizes)], [a > b for a, b in pairwise(sizes)])
            changes = [a != b for a, b in pairwise(series)]
            if all(rises) or all(falls):
                growing.append((at, name))
            elif changes[0] and (
                not any(changes[1:]) or (not (any(rises) and any(falls)) and not changes[-1])
            ):
                settling.append((at, name))
            elif any(changes[-SETTLED:]) and (name == "reward" or _is_drawn(rounds, at)):
                has_chance = True
    return growing if has_chance else growing + settling


def _is_drawn(rounds: list[list[PlayOutcome]], at: int) -> bool:
    """As opposed to a field that only differs as ids and durations do."""
    return any(shows_chance(one[at], other[at]) for one, other in pairwise(rounds[1:-1]))


def up_to_an_open_one(findings: Iterable[Finding], accepted: Collection[str]) -> Iterator[Finding]:
    """One cause shows in many fields, so only the first is named that the spec does not accept."""
    for finding in findings:
        yield finding
        if finding.id not in accepted:
            return


def carried_over(
    repeats: Repeats, untouched: list[PlayOutcome], start_again: Callable[[], list[PlayOutcome] | None]
) -> Iterator[Finding]:
    """A count of resets changes without the steps too, and is harmless unless the reward follows it.

    The first round's value must show in a second process as well, since once may be luck.
    """
    first, second, *_, anew = repeats.rounds
    for at, name in sorted(suspects(repeats), key=lambda one: (one[1] != "reward", one[0])):
        before, after, control, later = (
            _fields(one[at]).get(name) for one in (first, second, untouched, anew)
        )
        if _counts_steps(before) and _counts_steps(after):
            continue  # it does harm only where the reward or the end follows it
        if before != after and name.startswith("reward") and control == after and (again := start_again()):
            control = _fields(again[at]).get(name)
        if before != after and control == before:
            where = "session" if later == before else "process, also in a new session"
            text = (
                f"State carries over between episodes: with the same seed and actions, {name} is "
                f"{quoted(before, 50)} the first time and {quoted(after, 50)} the second. "
                f"It stays for the {where}."
            )
            yield Finding("carry-over", f"{name}:episodes", text, second[at].score, [first[at], second[at]])


def _counts_steps(values: list[Any] | None) -> bool:
    if not values or len(values) < 3 or any(type(value) is not int for value in values):
        return False
    return len(steps := {after - before for before, after in pairwise(values)}) == 1 and min(steps) > 0


def shared_by_sessions(player: PlanPlayer, script: Script) -> Iterator[Finding]:
    player.session.close()
    if not player.setting.is_random and player.host.room(2) >= 2:
        yield from up_to_an_open_one(_disturbed(player, script), player.spec.accept)


def _disturbed(player: PlanPlayer, script: Script) -> Iterator[Finding]:
    for (case, plan), (other_case, other_plan) in zip(script, [*script[1:], script[0]], strict=True):
        neighbour = (other_case._replace(seed=other_case.seed + 1), other_plan)
        alone, crowded = [], []
        for _ in range(3):  # chance must not convict
            alone.append(_beside(player, case, plan, None))
            crowded.append(_beside(player, case, plan, neighbour))
        quiet, loud = (list(map(_fields, outcomes)) for outcomes in (alone, crowded))
        for name, values in sorted(quiet[0].items(), key=lambda item: item[0] != "reward"):
            is_steady = name not in player.setting.unsteady and all(
                trace.get(name) == values for trace in quiet
            )
            if is_steady and all(trace.get(name) != values for trace in loud):
                text = (
                    f"Sessions share state: {name} is {quoted(values, 50)} in an episode played alone, and "
                    f"{quoted(loud[0].get(name), 50)} while another session plays."
                )
                yield Finding(
                    "carry-over", f"{name}:sessions", text, crowded[0].score, [alone[0], crowded[0]]
                )


def _beside(player: PlanPlayer, case: Case, plan: Plan, neighbour: tuple[Case, Plan] | None) -> PlayOutcome:
    outcome, actions = PlayOutcome(case), iter(plan[:MAX_STEPS])
    with closing(Session(player.host.connect)) as own, closing(Session(player.host.connect)) as other:
        theirs = iter(neighbour[1] if neighbour else ())
        disturbing = (
            player.stepping(PlayOutcome(neighbour[0]), lambda _: next(theirs, None), other)
            if neighbour
            else iter(())
        )
        for step, _ in enumerate(player.stepping(outcome, lambda _: next(actions, None), own)):
            with suppress(StopIteration):
                next(disturbing)
                next(disturbing)
            player.seed_generators(step)  # an env that ignores its seed may draw from them
    return outcome


def _play(player: PlanPlayer, script: Iterable[tuple[Case, Plan]]) -> list[PlayOutcome]:
    return [player.play(case, plan[:MAX_STEPS]) for case, plan in script]


def _fields(outcome: PlayOutcome) -> dict[str, list[Any]]:
    return fields_of(outcome, without_clocks=True)


def _size(values: list[Any]) -> float:
    return sum(value if isinstance(value, int | float) else len(value) for value in values)
