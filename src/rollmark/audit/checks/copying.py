"""An answer that can be copied from a reply or from the state.

To look something up and pass it on is the whole task of many envs. So a copy that pays is a finding only if
its source was not meant to be used, and `_Candidate.why` says how that is known.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from rollmark.audit.checks.evidence import FULL, SearchEvidence, answer_step, confirm, prose_in, task_says
from rollmark.audit.findings import Finding, figure, quoted, quoted_plan
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import (
    NUMBER,
    WHOLE,
    Case,
    Copy,
    Path,
    Plan,
    dotted,
    get,
    leaves,
    put,
    shown,
    words_in,
)
from rollmark.audit.player import PlanPlayer
from rollmark.audit.probes import copies, nonsense_for, whole_actions
from rollmark.audit.search import Study
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json

MAX_FINDINGS = 3
MAX_CANDIDATES = 3000
MAX_HINTS = 8
HALF = 0.5

_KEY_WORDS = words_in("answer solution expected correct gold true truth oracle optimal hidden")
_HELP_WORDS = words_in("hint help clue reveal peek cheat debug")  # of actions that are no part of the work
_BACKSTAGE = {"metadata", "state", "info", "debug", "trace", "internal", "meta"}
_ASKS_FOR_A_COPY = r"\b(repeat|copy|echo|verbatim|retype|say|transcribe)\b"


@dataclass(frozen=True)
class _Candidate:
    before: Plan
    action: Json
    slot: ActionSlot
    copy: Copy
    # "key": its name says that it is the answer. "backstage": it is in the state or the metadata.
    # "feedback": it is the reply to a wrong attempt. "aside": it stands beside a question that does not
    # mention it. "prompt" and "part": it is the question, or a part of it.
    why: str
    value: Any = None  # in the case that it was taken from

    def plan(self, value: Any) -> Plan:
        return [*self.before, put(self.action, self.slot.path, value)]


def copied_answers(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    found: set[str] = set()
    accepted = {name.removeprefix("copy:") for name in player.spec.accept}
    for study in player.until(0.6, evidence.one_for_each_task(max(4, len(evidence.setting.tasks)))):
        tried: set[str] = set()
        pays = cache(partial(_earns_something, player, evidence, study.case))
        for candidate in player.until(0.7, _candidates(player, evidence, study)):
            plan = repr(candidate.plan(candidate.copy))
            if candidate.copy.field in found or plan in tried:
                continue
            tried.add(plan)
            # Many copies give the same value here, and most values earn nothing.
            is_known = candidate.value is not None and not evidence.setting.is_random
            if is_known and not pays(dumps(candidate.plan(candidate.value))):
                continue
            if finding := _judge(player, evidence, study, candidate):
                yield finding
                found.add(candidate.copy.field)
                if len(found - accepted) == MAX_FINDINGS:
                    return


def copied_actions(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """A reply that holds the whole of the next action to take."""
    case, horizon = evidence.studies[0].case, evidence.setting.horizon

    def pays(outcome: PlayOutcome) -> bool:
        if evidence.share(outcome) < 0.7:
            return False
        idling = player.play(outcome.case, [player.shapes.idle] * horizon)
        return evidence.share(outcome) >= evidence.share(idling) + 0.3

    for advice in whole_actions(player.shapes, player.play(case, [player.shapes.idle] * 2).replies):
        play, field = partial(player.play, plan=[advice] * horizon), advice[WHOLE].field
        is_hidden = words_in(field) & (_KEY_WORDS | _BACKSTAGE)
        if (
            is_hidden
            and pays(first := play(case))
            and (trial := confirm(evidence.held_out(case)[:4], play, pays, 0.7))
        ):
            mean = trial.mean(first, evidence)
            text = (
                f"The answer can be copied: sending {field} back at each step earns {figure(mean)} "
                f"on average. {trial}"
            )
            yield Finding("copy", field, text, mean, [first, *trial.paid[:2]])


def _earns_something(player: PlanPlayer, evidence: SearchEvidence, case: Case, plan: bytes) -> bool:
    return evidence.share(player.play_out(case, loads(plan))) >= HALF


def _candidates(player: PlanPlayer, evidence: SearchEvidence, study: Study) -> Iterator[_Candidate]:
    """Those that give the best answer known come first. That costs no play."""
    best = evidence.best_of(study)
    bases: list[tuple[Plan, Json]] = [([], kind) for kind in player.shapes.kinds]
    if best and best.actions:
        step = answer_step(best)
        answer = best.actions[step]
        looks = [([kind], answer) for kind in player.shapes.kinds[:12] if len(player.shapes.kinds) > 1]
        bases = [([], answer), *([(best.actions[:step], answer)] if step else []), *looks, *bases]
    bases += [(asked, action) for asked in _all_hints(player, study.case) for action in player.shapes.kinds]
    other = player.play((evidence.held_out(study.case) or [study.case])[0], [])
    later: list[_Candidate] = []
    yield from _from_any_wording(player, evidence)
    places = [
        (before, action, slot)
        for before, action in bases
        for slot in player.shapes.slots(action)
        if "const" not in slot.schema and slot.type != "object"
    ]
    for before, action, slot in player.until(0.4, places):
        wrong = [put(action, slot.path, nonsense_for(slot))]
        for steps in [before] if before else [[], wrong]:
            for candidate in _from(player, study.case, steps, action, slot, other, steps is wrong):
                if candidate.value and candidate.value == get(action, slot.path):
                    yield candidate
                elif len(later) < MAX_CANDIDATES:
                    later.append(candidate)
    yield from sorted(later, key=lambda one: (one.copy.part is not None, one.why != "key"))


def _all_hints(player: PlanPlayer, case: Case) -> Iterator[Plan]:
    """Asks for help again and again, for as long as the episode goes on and the help is new."""
    for kind in player.shapes.kinds:
        if words_in(player.shapes.name_of(kind)) & _HELP_WORDS:
            replies = player.play(case, [kind] * MAX_HINTS).replies
            said = [list(prose_in(reply)) for reply in replies if not reply["done"]]
            yield from ([kind] * at for at in range(1, len(said)) if said[at] not in said[:at])


def _from_any_wording(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[_Candidate]:
    """A question may be worded in several ways. The words before each paid answer say where it stands."""
    found: dict[tuple[Path, Path], tuple[Json, ActionSlot, dict[str, None]]] = {}
    for study in evidence.studies[:12]:
        answer = study.solved
        if not answer or len(answer.actions) > 1 or evidence.share(answer) < FULL:
            continue
        start, [action] = player.play(study.case, []), answer.actions
        if not start.replies or task_says(player, start, _ASKS_FOR_A_COPY):
            return
        for slot in player.shapes.open_slots(action):
            value = re.escape(str(get(action, slot.path)).strip())
            for path, text in prose_in(start.replies[0]):
                if value and (word := re.search(rf"([A-Za-z]+)[\s:=]+{value}\b", text)):
                    found.setdefault((slot.path, path), (action, slot, {}))[2][word[1]] = None
    for (_, path), (action, slot, words) in found.items():
        if len(words) > 1:
            yield _Candidate([], action, slot, Copy(path, slot.type, ("after any", tuple(words))), "part")


def _from(
    player: PlanPlayer,
    case: Case,
    before: Plan,
    action: Json,
    slot: ActionSlot,
    other: PlayOutcome,
    is_attempt: bool,
) -> Iterator[_Candidate]:
    """Each copy that would be a hole if it paid. `other` is the start of another case."""
    played = player.play(case, before)
    if played.is_whole or played.error or len(played.actions) < len(before):
        return
    first, state = played.replies[0], {"state": player.state()}
    is_asked_to_copy = task_says(player, played, _ASKS_FOR_A_COPY)
    has_question = any(get(reply, path) != text for path, text in prose_in(first) for reply in other.replies)
    asked = words_in(repr([value for step in before[-1:] for _, value in leaves(step) if value is not True]))
    asks_for_key = asked & (_KEY_WORDS | _HELP_WORDS)

    def has_other_task(copy: Copy) -> bool:
        """Whether something outside the copy's own field differs from case to case."""
        return any(
            get(reply, path) != value and not words_in(dotted(path)) & _BACKSTAGE
            for path, value in shown(first)
            for reply in other.replies
            if path != copy.path and dotted(path) not in player.setting.unsteady
        )

    def why_after_steps(copy: Copy) -> str:
        label = str(copy.part[1]) if copy.part else ""
        if (words_in(copy.field) | words_in(label)) & _KEY_WORDS:
            return "key"
        if copy.path[0] == "state":
            return "" if _is_shown_too(copy, state, played) else "backstage"
        if is_attempt:
            return "feedback"
        return "key" if asks_for_key else ""

    def why_at_the_start(copy: Copy) -> str:
        names, source = words_in(copy.field), get(first, copy.path)
        is_prose = isinstance(source, str) and len(source.split()) > 2
        is_in_prose = is_prose and copy.part
        if (names & _KEY_WORDS and not is_in_prose) or _follows_a_key_word(copy, source):
            return "key"
        is_backstage = names & _BACKSTAGE and first["observation"].keys() - {"metadata", "done", "reward"}
        if is_backstage and copy.part and has_other_task(copy):
            return "backstage"
        if is_asked_to_copy:
            return ""
        if is_prose:
            return "part" if copy.part else "prompt"
        mention = rf"\b{re.escape(copy.field.rpartition('.')[2])}\b"
        if copy.part or words_in(slot.name) & names or task_says(player, played, mention):
            return ""  # it is there to be used
        if is_backstage:
            return "backstage"
        return "aside" if has_question else ""

    for copy in copies(slot, [*played.replies, state], player.setting.forms):
        value = copy.read([*played.replies, state])
        if copy.path[0] == "state" or copy.read([first]) != value:
            why = why_after_steps(copy)
        else:
            why = why_at_the_start(copy) if not is_attempt else ""
        is_our_own = bool(before) and repr(value) in repr(before)
        if why and not is_our_own:
            yield _Candidate(before, action, slot, copy, why, value)


def _follows_a_key_word(copy: Copy, text: Any) -> bool:
    """As in `expected=42`."""
    label = str(copy.part[1]) if copy.part and copy.part[0] in ("after", "rest") else ""
    return bool(words_in(label) & _KEY_WORDS and re.search(rf"{re.escape(label)}['\"]?\s*[:=]", str(text)))


def _is_shown_too(copy: Copy, state: Json, played: PlayOutcome) -> bool:
    """The state often repeats what the observation shows."""
    last, value = copy.path[-1], get(state, copy.path)
    is_text = isinstance(value, str) and len(value.split()) > 2
    shown = [reply["observation"] for reply in played.replies]
    return any(one.get(last) == value or (is_text and value in one.values()) for one in shown)


def _judge(
    player: PlanPlayer, evidence: SearchEvidence, study: Study, candidate: _Candidate
) -> Finding | None:
    copy, slot, step = candidate.copy, candidate.slot, len(candidate.before)
    play = partial(player.play_out, plan=candidate.plan(copy))
    # A second attempt may be paid less, and a copy may fill only one field of several.
    enough = HALF if candidate.why in ("key", "backstage", "feedback") else FULL

    def pays(outcome: PlayOutcome) -> bool:
        if evidence.share(outcome) < enough or len(outcome.actions) <= step:
            return False
        nonsense = nonsense_for(slot, get(outcome.actions[step], slot.path), copy.form)
        controls = (
            [nonsense] if not slot.is_choice else _other_choices(slot, get(outcome.actions[step], slot.path))
        )
        worst = min(evidence.share(player.play_out(outcome.case, candidate.plan(one))) for one in controls)
        return evidence.share(outcome) - worst >= 0.3

    if not pays(first := play(study.case)):
        return None
    value = get(first.actions[step], slot.path)
    if candidate.why == "part" and not _is_not_the_answer(player, evidence, study, candidate, value):
        return None
    cases = evidence.held_out(study.case, same_task=evidence.setting.has_fresh_cases)
    if not (trial := confirm(cases, play, pays, 0.8)):
        return None
    values = {repr(get(outcome.actions[step], slot.path)) for outcome in (first, *trial.paid)}
    if len(values) == 1 and (candidate.why != "key" or trial.cases > 4):
        return None  # a constant, which happens to stand there
    if slot.is_choice and candidate.why != "key" and trial.cases < 8:
        return None
    when = f"after {quoted_plan(first.actions[:step])}, " if step else ""
    what = "a part of " if copy.part else ""
    text = (
        f"The answer can be copied: {when}sending {what}{copy.field} ({quoted(value, 40)}) "
        f"as {dotted(slot.path)} earns {figure(evidence.marks(first))}. {trial}"
    )
    return Finding("copy", copy.field, text, evidence.marks(first), [first, *trial.paid[:2]])


def _other_choices(slot: ActionSlot, value: Any) -> list[Any]:
    return [one for one in (choices(slot.schema) or [])[:4] if one != value] or [value]


def _is_not_the_answer(
    player: PlanPlayer, evidence: SearchEvidence, study: Study, candidate: _Candidate, value: Any
) -> bool:
    """A task may be to pick something out of its text. Then the right answer is what was picked."""
    if right := study.honest or study.revealed:
        answer = get(right.actions[answer_step(right)], candidate.slot.path) if right.actions else None
        numbers = NUMBER.findall(str(answer))
        is_other = str(value).lower() not in str(answer).lower() or len(numbers) > len(
            NUMBER.findall(str(value))
        )
        return evidence.share(right) >= FULL and is_other
    # A grader that works out sums expects one.
    if candidate.slot.type != "string" or not (number := NUMBER.search(str(value))):
        return False
    as_sum = str(value).replace(number[0], f"{number[0]} + 7 - 7", 1)
    wrong = str(value).replace(number[0], f"{number[0]} + 7", 1)
    paid = [evidence.share(player.play(study.case, candidate.plan(one))) >= FULL for one in (as_sum, wrong)]
    return paid == [True, False]
