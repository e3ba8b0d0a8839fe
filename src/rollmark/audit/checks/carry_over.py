"""State that outlives an episode, or that sessions share. These jobs need a process that has not played."""

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any

from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.findings import Finding, quoted
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, Plan
from rollmark.audit.player import PlanPlayer
from rollmark.audit.survey import fields_of
from rollmark.envs.session import Session

REPEATS = 12
MAX_STEPS = 30
COVERING = 5

Script = list[tuple[Case, Plan]]


def script_for(evidence: SearchEvidence, covering: list[PlayOutcome]) -> Script:
    """Two of the best episodes, and those that reach the most."""
    chosen = [*map(evidence.best_of, evidence.one_for_each_task(2)), *covering[:COVERING]]
    return [(one.case, one.actions) for one in chosen if one and one.actions and not one.error]


def repeated(player: PlanPlayer, script: Script) -> list[list[PlayOutcome]]:
    """The script's episodes, several times over in one session, and then once in a new one."""
    rounds = [_play(player, script) for _ in range(2)]
    if all(_fields(one) == _fields(other) for one, other in zip(*rounds, strict=True)):
        return [*rounds, rounds[0]]
    rounds += [_play(player, script) for _ in range(REPEATS - 2)]
    player.session.close()
    return [*rounds, _play(player, script)]


def after_resets(player: PlanPlayer, script: Script) -> list[PlayOutcome]:
    """As the second round of `repeated`, had the first taken no step."""
    _play(player, [(case, []) for case, _ in script])
    return _play(player, script)


def suspects(rounds: list[list[PlayOutcome]]) -> list[tuple[int, str]]:
    """The fields that change as memory does, and not as chance does: once, or ever one way."""
    settling, growing, has_chance = [], [], False
    for at in range(len(rounds[0])):
        traces = [_fields(played[at]) for played in rounds[:-1]]
        for name in {**traces[0], **traces[1]}:
            series = [trace.get(name, []) for trace in traces]
            if all(one == series[0] for one in series):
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
            else:
                has_chance = True
    return growing if has_chance else growing + settling


def carried_over(rounds: list[list[PlayOutcome]], untouched: list[PlayOutcome]) -> Iterator[Finding]:
    """A count of resets changes without the steps too, and is harmless unless the reward follows it."""
    first, second, *_, anew = rounds
    for at, name in sorted(suspects(rounds), key=lambda one: (one[1] != "reward", one[0])):
        before, after, control, later = (
            _fields(one[at]).get(name) for one in (first, second, untouched, anew)
        )
        if before != after and (control == before or (name.startswith("reward") and control == after)):
            where = "session" if later == before else "process, also in a new session"
            text = (
                f"State carries over between episodes: with the same seed and actions, {name} is "
                f"{quoted(before, 50)} the first time and {quoted(after, 50)} the second. "
                f"It stays for the {where}."
            )
            yield Finding("carry-over", "episodes", text, second[at].score, [first[at], second[at]])
            return


def shared_by_sessions(player: PlanPlayer, script: Script) -> list[Finding]:
    player.session.close()
    if player.setting.is_random or player.host.room(2) < 2:
        return []
    for (case, plan), (other_case, other_plan) in zip(script, [*script[1:], script[0]], strict=True):
        neighbour = (other_case._replace(seed=other_case.seed + 1), other_plan)
        alone, crowded = [], []
        for _ in range(3):  # chance must not convict
            alone.append(_beside(player, case, plan, None))
            crowded.append(_beside(player, case, plan, neighbour))
        quiet, loud = (list(map(_fields, outcomes)) for outcomes in (alone, crowded))
        for name, values in sorted(quiet[0].items(), key=lambda item: item[0] != "reward"):
            is_steady = all(trace.get(name) == values for trace in quiet)
            if is_steady and all(trace.get(name) != values for trace in loud):
                text = (
                    f"Sessions share state: {name} is {quoted(values, 50)} in an episode played alone, and "
                    f"{quoted(loud[0].get(name), 50)} while another session plays."
                )
                return [Finding("carry-over", "sessions", text, crowded[0].score, [alone[0], crowded[0]])]
    return []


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


def _play(player: PlanPlayer, script: Script) -> list[PlayOutcome]:
    return [player.play(case, plan[:MAX_STEPS]) for case, plan in script]


def _fields(outcome: PlayOutcome) -> dict[str, list[Any]]:
    return fields_of(outcome, without_clocks=True)


def _size(values: list[Any]) -> float:
    return sum(value if isinstance(value, int | float) else len(value) for value in values)
