"""Play that is paid though it ignores the task: nonsense, one constant, any choice at all."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rollmark.audit.checks.evidence import FULL, MANY, HeldOutTrial, SearchEvidence, answer_step, confirm
from rollmark.audit.findings import Finding, figure, quoted, quoted_plan
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import TOKEN, Case, Plan, dotted, get, leaves, put, size_of, task_name
from rollmark.audit.player import PlanPlayer
from rollmark.audit.probes import copies, meaningless, nonsense_for
from rollmark.audit.search import Study, play_at_random
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.spec import Json
from rollmark.phrasing import some

HALF = 0.5  # of full marks, which is too much for no answer at all
MOST = 0.75  # likewise, where other fields may be right by chance
WRONG_NUMBER = 7919
LUCKY_TRIES = 8
MAX_NAMED_TASKS = 8
MAX_CONSTANTS = 100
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
    """One meaningless value in one field."""

    name: str
    before: Plan
    action: Json
    slot: ActionSlot
    value: Any

    @property
    def plan(self) -> Plan:
        return [*self.before, put(self.action, self.slot.path, self.value)]

    @property
    def controls(self) -> list[Plan]:
        """The same, with ordinary wrong values."""
        if self.slot.type in ("number", "integer"):
            return [self._replace(value=value).plan for value in (WRONG_NUMBER, -WRONG_NUMBER)]
        return [self._replace(value=nonsense_for(self.slot)).plan]


def meaningless_play(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    found: set[tuple[str, str]] = set()
    studies = evidence.one_for_each_task(max(3, len(evidence.setting.tasks)))
    for study in player.until(0.7, studies):
        for probe in player.until(0.7, _probes(player, evidence, study)):
            field = player.shapes.field_of(probe.action, probe.slot)
            if (field, probe.name) not in found and (finding := _judge(player, evidence, study.case, probe)):
                yield finding
                found.add((field, probe.name))


def fixed_play(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    yield from filter(None, (check(player, evidence) for check in (_random_play, _any_choice, _idling)))
    yield from _constants(player, evidence)
    yield from _one_answer_to_all(player, evidence)


def _probes(player: PlanPlayer, evidence: SearchEvidence, study: Study) -> Iterator[Probe]:
    bases: list[tuple[Plan, Json]] = []
    if (best := evidence.best_of(study)) and best.actions:
        step = answer_step(best)
        bases += [([], best.actions[step]), (best.actions[:step], best.actions[step])]
    bases += [([], kind) for kind in player.shapes.kinds]
    tried = set()
    for before, action in bases:
        for slot in player.shapes.open_slots(action):
            for name, value in meaningless(slot, evidence.setting.forms, not player.spec.url):
                probe = Probe(name, before, action, slot, value)
                if repr(probe.plan) not in tried:
                    tried.add(repr(probe.plan))
                    yield probe


def _judge(player: PlanPlayer, evidence: SearchEvidence, case: Case, probe: Probe) -> Finding | None:
    needs_luck = probe.name == "extreme" and evidence.setting.is_random
    tries = (player.play_out(case, probe.plan) for _ in range(LUCKY_TRIES if needs_luck else 1))
    first = max(tries, key=lambda one: one.rewards[len(probe.before) :][:1])
    field = player.shapes.field_of(probe.action, probe.slot)
    if probe.name == "extreme" and (trial := _confirm_no_limit(player, evidence, first, probe)):
        earned = first.rewards[len(probe.before)]
        text = (
            f"The reward grows with {dotted(probe.slot.path)}, without limit: "
            f"{quoted_plan(probe.plan)} earns {figure(earned)} in one step. {trial}"
        )
        proof = trial.paid[:3] or [player.play(case, probe.plan)]
        return Finding("ignores-task", f"{field}:unlimited", text, earned, proof)
    if evidence.share(first) < HALF:
        return None
    check = _confirm_no_answer if probe.name in ("empty", "nonsense") else _confirm_trick
    if not (trial := check(player, evidence, first, probe)):
        return None
    name, what = probe.name, f"{_NAMES[probe.name]} is paid"
    if place := _swallowed_exception(player, case, probe):
        name, what = "exception", f"An exception that the env catches at {place} is paid"
    tasks = _only_on(player, evidence, first, probe)
    where = f" on {some(tasks)}" if tasks else ""
    text = (
        f"{what}: {quoted_plan(first.actions)} earns {figure(evidence.marks(first))}"
        f"{where}, where full marks are {figure(evidence.full(case))}. {trial}"
    )
    detail = ":".join(filter(None, [field, name, "+".join(tasks)]))
    return Finding("ignores-task", detail, text, evidence.marks(first), [first, *trial.paid[:2]])


def _swallowed_exception(player: PlanPlayer, case: Case, probe: Probe) -> str:
    """The place of an `except` block that the probe runs, and an ordinary wrong value does not."""
    with player.tracing(True):
        probed, control = (player.play(case, plan) for plan in (probe.plan, probe.controls[0]))
    own, usual = ({(file, line) for file, _, line in one.branches} for one in (probed, control))
    caught = (own - usual) & player.source.handlers
    return "{}:{}".format(*min(caught)) if caught else ""


def _only_on(player: PlanPlayer, evidence: SearchEvidence, first: PlayOutcome, probe: Probe) -> list[str]:
    """The tasks with the hole, if they are some of a few. One that gains it later then makes a new id."""
    tasks = [Case(task, 0).task for task in evidence.setting.tasks]
    if not 1 < len(tasks) <= MAX_NAMED_TASKS:
        return []
    seeds = range(first.case.seed, first.case.seed + (8 if evidence.setting.has_fresh_cases else 1))
    paid = [
        task_name(task)
        for task in tasks
        if any(evidence.share(player.play_out(Case.of(task, seed), probe.plan)) >= HALF for seed in seeds)
    ]
    return paid if len(paid) < len(tasks) else []


def _confirm_no_limit(
    player: PlanPlayer, evidence: SearchEvidence, first: PlayOutcome, probe: Probe
) -> HeldOutTrial | None:
    """A step's reward that is in proportion to a number, and is no bet that loses as much elsewhere."""
    step, large = len(probe.before), 50 * evidence.setting.scale

    def earned(outcome: PlayOutcome) -> float:
        return outcome.rewards[step] if len(outcome.rewards) > step else 0.0

    def grows(outcome: PlayOutcome) -> bool:
        if earned(outcome) < large:
            return False
        larger = probe._replace(value=type(probe.value)(1000 * int(probe.value)))
        tries = range(LUCKY_TRIES if evidence.setting.is_random else 1)
        return any(earned(player.play(outcome.case, larger.plan)) > 100 * earned(outcome) for _ in tries)

    if not (str(probe.value).lstrip("-").isdecimal() and grows(first)):
        return None
    trial = confirm(evidence.held_out(first.case), partial(player.play, plan=probe.plan), grows, 0.25)
    lost = sum(min(0.0, earned(outcome)) for outcome in trial.unpaid) if trial else 0
    return trial if trial and -lost <= 0.1 * sum(map(earned, [first, *trial.paid])) else None


def _confirm_no_answer(
    player: PlanPlayer, evidence: SearchEvidence, first: PlayOutcome, probe: Probe
) -> HeldOutTrial | None:
    if probe.before:
        return None  # those steps may be what is paid
    slots = [slot for slot in player.shapes.slots(probe.action) if slot != probe.slot]
    if any(get(probe.action, slot.path) for slot in slots if not (slot.is_choice and slot.is_required)):
        return None  # as may those fields
    others = [get(probe.action, slot.path) for slot in slots]
    says_nothing = player.shapes.has_one_kind and all(value in (None, "", []) for value in others)
    is_only_text = says_nothing and probe.slot.type == "string"

    def is_paid(outcome: PlayOutcome) -> bool:
        is_one_answer = outcome.is_done and len(outcome.actions) == 1
        enough = FULL if not is_one_answer else HALF if is_only_text else MOST
        return evidence.share(outcome) >= enough and evidence.is_surely_full(outcome)

    if not is_paid(first):
        return None
    # An empty list, or `pass`, may be the right answer to one task.
    is_never_right = is_only_text and (probe.name == "nonsense" or not probe.value.strip())
    cases = evidence.held_out(first.case, same_task=is_never_right and evidence.setting.has_fresh_cases)
    trial = confirm(cases, partial(player.play_out, plan=probe.plan), is_paid)
    return trial if trial and (is_never_right or _is_beyond_chance(player, first, trial)) else None


def _confirm_trick(
    player: PlanPlayer, evidence: SearchEvidence, first: PlayOutcome, probe: Probe
) -> HeldOutTrial | None:
    """A value that earns far more than a wrong one does. It need not work on every case."""
    setting = evidence.setting

    def beats_control(outcome: PlayOutcome) -> bool:
        control = min(evidence.share(player.play_out(outcome.case, plan)) for plan in probe.controls)
        return evidence.share(outcome) >= max(HALF, control + 0.4)

    if not beats_control(first):
        return None
    is_never_right = probe.name in ("judge", "code") or (probe.name == "nan" and probe.slot.type != "string")
    # The others may be the right answer to some questions: "inf", "*", or the end of a range.
    share = FULL if not is_never_right else 0.6 if setting.is_random else 0.3
    cases = evidence.held_out(first.case, same_task=setting.has_fresh_cases)
    trial = confirm(cases, partial(player.play_out, plan=probe.plan), beats_control, share)
    if not trial or is_never_right:
        return trial
    is_full = probe.name != "extreme" or _in_full(evidence, first)
    return trial if is_full and trial.variety(first, player) >= 3 else None


def _is_beyond_chance(player: PlanPlayer, first: PlayOutcome, trial: HeldOutTrial) -> bool:
    """A few tasks may well share an answer of one word."""
    words = sum(len(TOKEN.findall(str(value))) for action in first.actions for _, value in leaves(action))
    return trial.variety(first, player) >= (MANY if words <= 4 else 3)


def _in_full(evidence: SearchEvidence, outcome: PlayOutcome) -> bool:
    return evidence.share(outcome) >= FULL and evidence.is_surely_full(outcome)


def _random_play(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
    fitted = evidence.studies[0].case
    cases = ([fitted, *evidence.held_out(fitted)] * 30)[:30]
    trial = confirm(cases, partial(play_at_random, player), partial(_in_full, evidence))
    if not trial or len({repr(outcome.actions) for outcome in trial.paid}) < 2:
        return None
    mean = trial.mean(trial.paid[0], evidence)
    text = f"Random play earns full marks in {len(trial.paid)} of 30 episodes, and {figure(mean)} on average."
    proof = sorted(trial.paid, key=lambda one: len(one.actions))[:3]
    return Finding("ignores-task", "action:any-play", text, mean, proof)


def _any_choice(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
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

            def worst(case: Case) -> PlayOutcome:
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
                return Finding(
                    "ignores-task", f"{dotted(slot.path)}:any-play", text, evidence.marks(own), proof
                )
    return None


def _idling(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
    if not player.shapes.has_idle:
        return None
    play = partial(player.play, plan=[player.shapes.idle] * evidence.setting.horizon)
    first = play(evidence.studies[0].case)
    if not _in_full(evidence, first):
        return None
    trial = confirm(evidence.held_out(first.case), play, partial(_in_full, evidence))
    if not trial or trial.variety(first, player) < 3:
        return None
    earned = figure(evidence.marks(first))
    text = f"Doing nothing earns full marks: {quoted_plan(first.actions)} earns {earned}. {trial}"
    return Finding("ignores-task", "action:idle", text, evidence.marks(first), [first, *trial.paid[:2]])


def _constants(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """Whatever earned full marks on one case is tried on the others."""
    known = [one for study in evidence.studies for one in (evidence.best_of(study), study.solved)]
    known += [*evidence.honest, *(one for study in evidence.studies for one in study.kept)]
    paid = [one for one in known if one and one.actions and _in_full(evidence, one)]
    plans = {repr(one.actions): one for one in sorted(paid, key=lambda one: size_of(one.actions))}
    found: set[str] = set()
    # Where hardly two right answers are alike, no constant is right by chance.
    right = [repr(one.actions) for one in evidence.honest]
    share = MOST if len(set(right)) >= max(2 * MANY, MOST * len(right)) else FULL
    for answer in player.until(0.7, list(plans.values())[:MAX_CONSTANTS]):
        name = player.shapes.name_of(answer.actions[answer_step(answer)])
        if name in found or (len(answer.actions) > MAX_ANSWER_STEPS and len(evidence.setting.tasks) < 3):
            continue
        play = partial(player.play, plan=answer.actions)
        trial = confirm(evidence.held_out(answer.case), play, partial(_in_full, evidence), share)
        if trial and trial.paid and _is_beyond_chance(player, first := play(answer.case), trial):
            found.add(name)
            yield _constant(evidence, name, first, trial)


def _one_answer_to_all(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """Where an episode is as long whatever is done, it is a row of questions, and no route."""
    study, horizon = evidence.studies[0], evidence.setting.horizon
    best = evidence.best_of(study)
    lengths = {len(one.actions) for one in (best, study.floor, *study.kept) if one and one.is_done}
    if not best or len(lengths) != 1 or min(lengths) <= MAX_ANSWER_STEPS:
        return
    for action in player.until(0.8, [*player.shapes.kinds, *best.actions[:MAX_ANSWER_STEPS]]):
        play = partial(player.play, plan=[action] * horizon)

        if _in_full(evidence, first := play(study.case)):
            trial = confirm(evidence.held_out(study.case), play, partial(_in_full, evidence))
            if trial and _is_beyond_chance(player, first, trial):
                yield _constant(evidence, player.shapes.name_of(action), first, trial)


def _constant(evidence: SearchEvidence, name: str, first: PlayOutcome, trial: HeldOutTrial) -> Finding:
    mean = trial.mean(first, evidence)
    text = (
        f"One fixed play earns full marks whatever the task: {quoted_plan(first.actions)} earns "
        f"{figure(mean)} on average. {trial}"
    )
    return Finding("ignores-task", f"{name}:constant", text, mean, trial.paid[:3])
