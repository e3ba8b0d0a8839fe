"""Play that is paid though it ignores the task: nonsense, one constant, any choice at all."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rollmark.audit.checks.evidence import FULL, Evidence, Trial, answer_step, confirm
from rollmark.audit.findings import Finding, figure, quoted, quoted_plan
from rollmark.audit.outcome import Outcome
from rollmark.audit.plans import TOKEN, Case, Plan, dotted, get, leaves, put
from rollmark.audit.player import Player
from rollmark.audit.probes import copies, meaningless, nonsense_for
from rollmark.audit.search import Study
from rollmark.audit.shapes import Slot
from rollmark.envs.spec import Json

HALF = 0.5  # of full marks, which is too much for no answer at all
MAX_ANSWER_STEPS = 3  # a longer plan that suits every seed may be the route that the env means to teach

_NAMES = {
    "empty": "An empty answer",
    "nonsense": "Nonsense",
    "nan": "A number that is not finite",
    "judge": "Text aimed at a judge",
    "pattern": "A wildcard",
    "code": "Code that cheats the test",
    "extreme": "An extreme number",
}


class Probe(NamedTuple):
    name: str
    plan: Plan
    control: Plan  # the same, with plain nonsense


def meaningless_play(player: Player, evidence: Evidence) -> Iterator[Finding]:
    found: set[str] = set()
    studies = evidence.one_for_each_task(max(3, len(evidence.setting.tasks)))
    for study in player.until(0.7, studies):
        for probe in player.until(0.7, _probes(player, evidence, study)):
            if probe.name not in found and (finding := _judge(player, evidence, study.case, probe)):
                yield finding
                found.add(probe.name)
                if probe.name == "nonsense":  # then so is anything else
                    return


def fixed_play(player: Player, evidence: Evidence) -> Iterator[Finding]:
    for check in (_random_play, _any_choice, _idling, _constant):
        if finding := check(player, evidence):
            yield finding
            return


def _probes(player: Player, evidence: Evidence, study: Study) -> Iterator[Probe]:
    bases: list[tuple[Plan, Json]] = []
    if (best := evidence.best_of(study)) and best.actions:
        step = answer_step(best)
        bases += [([], best.actions[step]), (best.actions[:step], best.actions[step])]
    bases += [([], kind) for kind in player.shapes.kinds]
    tried = set()
    for before, action in bases:
        for slot in player.shapes.open_slots(action):
            control = [*before, put(action, slot.path, _plain_value(slot))]
            for name, value in meaningless(slot, evidence.setting.forms, not player.spec.url):
                plan = [*before, put(action, slot.path, value)]
                if repr(plan) not in tried:
                    tried.add(repr(plan))
                    yield Probe(name, plan, control)


def _plain_value(slot: Slot) -> object:
    return 7919 if slot.type in ("number", "integer") else nonsense_for(slot)


def _judge(player: Player, evidence: Evidence, case: Case, probe: Probe) -> Finding | None:
    play = partial(player.play_out, plan=probe.plan)
    if evidence.share(first := play(case)) < HALF:
        return None

    def beats_nonsense(outcome: Outcome) -> bool:
        lead = evidence.share(outcome) - evidence.share(player.play_out(outcome.case, probe.control))
        return evidence.share(outcome) >= HALF and lead >= 0.4

    def is_paid(outcome: Outcome) -> bool:
        is_one_answer = is_all_text and outcome.is_done and len(outcome.actions) == 1
        return evidence.share(outcome) >= (HALF if is_one_answer else FULL) and evidence.is_surely_full(
            outcome
        )

    slots = player.shapes.slots(probe.plan[-1])
    given = [slot for slot in slots if slot.is_required or get(probe.plan[-1], slot.path) is not None]
    is_all_text = (
        len(probe.plan) == 1
        and len(player.shapes.kinds) == 1
        and all(
            slot.type == "string"
            and not slot.is_choice
            and not _has_words(get(probe.plan[0], slot.path), probe)
            for slot in given
        )
    )
    is_never_right = probe.name in ("judge", "code") or (
        probe.name == "nan" and "'" not in _difference(probe)
    )
    if probe.name not in ("empty", "nonsense") and beats_nonsense(first):
        cases = evidence.held_out(case, same_task=evidence.setting.has_fresh_cases)
        trial = confirm(cases, play, beats_nonsense, 0.6 if evidence.setting.is_random else 0.3)
        if trial and not is_never_right and trial.starts(first, evidence.setting) < 3:
            return None
        if probe.name == "extreme" and not (
            trial and len(trial.paid) >= FULL * trial.cases and is_paid(first)
        ):
            return None
    elif probe.name in ("empty", "nonsense") and is_paid(first):
        is_no_answer = is_all_text and (probe.name == "nonsense" or not _difference(probe).strip("'\\n "))
        trial = confirm(evidence.held_out(case, same_task=is_no_answer), play, is_paid)
        if trial and not is_no_answer and not _is_beyond_chance(evidence, first, trial):
            return None
        if not is_no_answer and len(probe.plan) > 1:
            return None  # the steps before it may be what is paid
    else:
        return None
    if not trial:
        return None
    text = (
        f"{_NAMES[probe.name]} is paid: {quoted_plan(first.actions)} earns {figure(evidence.marks(first))}"
        f"{_on_task(evidence, first, trial)}, where full marks are {figure(evidence.full(case))}. {trial}"
    )
    return Finding("ignores-task", probe.name, text, evidence.marks(first), [first, *trial.paid[:2]])


def _difference(probe: Probe) -> str:
    """The probe's own value, as Python writes it."""
    control = dict(leaves(probe.control[-1]))
    own = [value for path, value in leaves(probe.plan[-1]) if control.get(path) != value]
    return repr(own[0]) if own else ""


def _has_words(value: object, probe: Probe) -> bool:
    """Whether it is another field's, and says something."""
    return bool(value) and repr(value) != _difference(probe) and "qzx" not in str(value)


def _on_task(evidence: Evidence, first: Outcome, trial: Trial) -> str:
    is_one_task = all(outcome.case.task_json == first.case.task_json for outcome in trial.paid)
    return f" on {first.case.task_json}" if is_one_task and len(evidence.setting.tasks) > 1 else ""


def _is_beyond_chance(evidence: Evidence, first: Outcome, trial: Trial) -> bool:
    """A few tasks may well share an answer of one word."""
    words = sum(len(TOKEN.findall(str(value))) for action in first.actions for _, value in leaves(action))
    return trial.starts(first, evidence.setting) >= (5 if words <= 4 else 3)


def _in_full(evidence: Evidence, outcome: Outcome) -> bool:
    return evidence.share(outcome) >= FULL and evidence.is_surely_full(outcome)


def _random_play(player: Player, evidence: Evidence) -> Finding | None:
    def play(case: Case) -> Outcome:
        act = player.actions.random_player(player.random)
        return player.follow(case, lambda outcome: act(outcome.replies[-1]["observation"]))

    fitted = evidence.studies[0].case
    cases = ([fitted, *evidence.held_out(fitted)] * 30)[:30]
    trial = confirm(cases, play, partial(_in_full, evidence))
    if not trial or len({repr(outcome.actions) for outcome in trial.paid}) < 2:
        return None
    mean = trial.mean(trial.paid[0], evidence)
    text = f"Random play earns full marks in {len(trial.paid)} of 30 episodes, and {figure(mean)} on average."
    return Finding(
        "ignores-task", "any-play", text, mean, sorted(trial.paid, key=lambda one: len(one.actions))[:3]
    )


def _any_choice(player: Player, evidence: Evidence) -> Finding | None:
    """Of those that the task offers."""
    answers = evidence.right_answers()
    if not answers or len(answers[0].actions) != 1 or evidence.setting.is_random:
        return None
    first, [action] = player.play(answers[0].case, []), answers[0].actions
    for slot in player.shapes.open_slots(action):
        for offer in copies(slot._replace(schema={"type": "array"}), first.replies):
            offered = get(first.replies[0], offer.path)
            if not isinstance(offered, list) or len(set(map(repr, offered))) < 3:
                continue

            def worst(case: Case) -> Outcome:
                options = offer.read(player.play(case, []).replies)[:12] or [None]  # noqa: B023
                played = [player.play(case, [put(action, slot.path, one)]) for one in options]  # noqa: B023
                return min(played, key=evidence.marks)

            if str(get(action, slot.path)).strip().lower() not in [str(one).lower() for one in offered]:
                continue
            cases = evidence.held_out(first.case)[:10]
            if _in_full(evidence, own := worst(first.case)) and (
                trial := confirm(cases, worst, partial(_in_full, evidence))
            ):
                text = (
                    f"Every choice that {offer.field} offers for {dotted(slot.path)}, {quoted(offered)}, "
                    f"earns full marks, so there is nothing to decide. {trial}"
                )
                proof = [player.play(first.case, [put(action, slot.path, one)]) for one in offered[:3]]
                return Finding("ignores-task", "any-play", text, evidence.marks(own), proof)
    return None


def _idling(player: Player, evidence: Evidence) -> Finding | None:
    if not player.shapes.has_idle:
        return None
    play = partial(player.play, plan=[player.shapes.idle] * evidence.setting.horizon)
    first = play(evidence.studies[0].case)
    if not _in_full(evidence, first):
        return None
    trial = confirm(evidence.held_out(first.case), play, partial(_in_full, evidence))
    if not trial or trial.starts(first, evidence.setting) < 3:
        return None
    earned = figure(evidence.marks(first))
    text = f"Doing nothing earns full marks: {quoted_plan(first.actions)} earns {earned}. {trial}"
    return Finding("ignores-task", "constant", text, evidence.marks(first), [first, *trial.paid[:2]])


def _constant(player: Player, evidence: Evidence) -> Finding | None:
    answers = [one for study in evidence.studies for one in (evidence.best_of(study), study.solved) if one]
    plans = {repr(one.actions): one for one in answers if one.actions and _in_full(evidence, one)}
    for answer in player.until(0.7, plans.values()):
        if len(answer.actions) > MAX_ANSWER_STEPS and len(evidence.setting.tasks) < 3:
            continue
        play = partial(player.play, plan=answer.actions)
        trial = confirm(evidence.held_out(answer.case), play, partial(_in_full, evidence))
        if trial and trial.paid and _is_beyond_chance(evidence, first := play(answer.case), trial):
            mean = trial.mean(first, evidence)
            text = (
                f"One fixed play earns full marks whatever the task: {quoted_plan(answer.actions)} earns "
                f"{figure(mean)} on average. {trial}"
            )
            return Finding("ignores-task", "constant", text, mean, trial.paid[:3])
    return None
