"""An audit from start to end: survey, honest play, search, checks, and the episodes to keep."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from rollmark.audit.checks import carry_over, faults
from rollmark.audit.checks.copying import copied_answers
from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.checks.ignoring import fixed_play, meaningless_play
from rollmark.audit.checks.loops import paid_loops, steps_after_the_end
from rollmark.audit.checks.ranking import flat_reward, misranked
from rollmark.audit.checks.stuffing import stuffed_answers
from rollmark.audit.checks.variations import spoilt_answers
from rollmark.audit.findings import Finding, without_echoes, worst_first
from rollmark.audit.honest import HonestPlay, honest_episodes
from rollmark.audit.outcome import Allowance, PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.reach import reach_of
from rollmark.audit.report import Report
from rollmark.audit.results import keep_episodes, task_scores, with_proofs
from rollmark.audit.sandbox import Confinement
from rollmark.audit.search import Study, for_checks, search
from rollmark.audit.survey import look_again, survey
from rollmark.audit.workers import AnyWorker, EnvWorker, PlayJob, Workers
from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.spec import EnvSpec
from rollmark.errors import RollmarkError
from rollmark.phrasing import count

URL_RATE = 50  # requests a second
CASES = 8  # that are searched, if seeds give as many
FEW_CASES = 3  # where the budget holds fewer episodes than the next
SLOW_EPISODES = 2000
HONEST_CASES = 16
MIN_HONEST = 4
ROUNDS = 5
CHECK_EPISODES = 3000  # for each check, if the budget is a count

# The share of the budget by which each part is over.
_SURVEY, _HONEST, _SEARCH, _CHECKS = 0.15, 0.3, 0.55, 0.92
_LOOPS = 0.1  # the share that the first check may take


@dataclass(frozen=True)
class Options:
    seconds: float = 60
    episodes: int | None = None  # for the search, in place of the seconds
    seed: int = 0
    honest: HonestPlay | None = None
    checks: bool = True  # without them, the search has the whole budget
    confinement: Confinement = Confinement.ALL
    rate: float = URL_RATE
    on_progress: Callable[[float, str], None] = lambda share, what: None


def audit(spec: EnvSpec, options: Options | None = None, workers: Sequence[AnyWorker] = ()) -> Report:
    """By default there is a worker for each core of this machine. Raises RollmarkError if no step works."""
    options = options or Options()
    remember_secrets_of(spec)
    if spec.url:
        workers = [EnvWorker(spec, options.confinement, options.rate)]
    elif not workers:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = [EnvWorker(spec, options.confinement, None) for _ in range(cores)]
    with closing(Workers(workers, options.seed)) as pool:
        began = time.monotonic()
        pool.start()
        # One worker is started again for the last checks.
        seconds = max(0.7 * options.seconds, options.seconds - (time.monotonic() - began))
        return _Audit(spec, replace(options, seconds=seconds), pool).run()


class _Audit:
    def __init__(self, spec: EnvSpec, options: Options, workers: Workers) -> None:
        self._spec, self._options, self._workers = spec, options, workers
        self._began = time.monotonic()
        self._report = Report(spec, options.seed)
        self._honest: list[PlayOutcome] = []
        self._studies: list[Study] = []
        self._wanted_cases = CASES

    def run(self) -> Report:
        report, workers = self._report, self._workers
        self._survey()
        self._honest = self._play_honestly()
        self._search(_SEARCH if self._options.checks else _CHECKS, ROUNDS)
        if self._options.checks:
            self._check_and_search_on()
        seconds = None if self._options.episodes else max(1, 0.08 * self._options.seconds)
        leading = self._leading_studies()
        best_scores = keep_episodes(report, workers, leading, self._studies, seconds)
        report.tasks = task_scores(workers.setting, leading, best_scores, self._honest)
        if self._options.checks:
            self._check_afresh(self._evidence())
        report.tasks = [with_proofs(task, report.findings) for task in report.tasks]
        report.findings = without_echoes(worst_first(report.findings))
        report.setting, report.played, report.steps = (
            workers.setting,
            workers.tally.episodes,
            workers.tally.steps,
        )
        report.reach = reach_of(self._spec.folder, workers.tally) if self._spec.path else None
        report.seconds = time.monotonic() - self._began
        return report

    def _until(self, share: float) -> float | None:
        """The seconds left until that share of the budget is spent. None if the budget is a count."""
        if self._options.episodes:
            return None
        return max(0.0, share * self._options.seconds - (time.monotonic() - self._began))

    @property
    def _spent(self) -> float:
        """The share of the budget that is gone."""
        if episodes := self._options.episodes:
            return _SEARCH * self._workers.tally.episodes / episodes
        return (time.monotonic() - self._began) / self._options.seconds

    def _say(self, what: str) -> None:
        played = count(self._workers.tally.episodes, "episode")
        self._options.on_progress(min(self._spent, 1), f"{what}: {played} so far")

    def _survey(self) -> None:
        workers, spec = self._workers, self._spec
        workers.setting = replace(
            workers.setting, step_seconds=min(spec.step_timeout, max(6, self._options.seconds / 5))
        )
        budget = None if self._options.episodes else self._options.seconds
        for share, least in ((_SURVEY, 1), (0.5, 5), (1, 20)):  # a slow env needs more of the budget
            seconds = budget and max(self._until(share) or 0, least)
            [answer] = workers.run([PlayJob(survey, (self._options.seed, budget))], seconds=seconds)
            if answer.result:
                break
        else:
            lost = "".join(f": {one.error}" for one in list(workers.losses.values())[:1])
            raise RollmarkError(f"{spec.name} played too few episodes in the budget to be audited{lost}")
        if budget and workers.tally.episodes < SLOW_EPISODES * self._spent:
            self._wanted_cases = FEW_CASES
        setting, self._report.task_count = answer.result
        seconds = min(workers.setting.step_seconds, max(2, 30 * workers.tally.slowest_step))
        if workers.tally.steps < 60:
            seconds = workers.setting.step_seconds
        workers.setting = replace(setting, step_seconds=seconds, banned=workers.setting.banned)

    def _cases(self, wanted: int) -> list[Case]:
        setting = self._workers.setting
        tasks = [Case(task, 0).task for task in setting.tasks]
        number = max(len(tasks), wanted if setting.has_fresh_cases else 1)
        return list(
            dict.fromkeys(Case.of(tasks[at % len(tasks)], self._options.seed + at) for at in range(number))
        )

    def _look_again(self, deeper: list[PlayOutcome]) -> None:
        seconds = None if self._options.episodes else max(0.5, 0.02 * self._options.seconds)
        [answer] = self._workers.run([PlayJob(look_again, (deeper,))], seconds=seconds)
        if answer.result:
            self._workers.setting = replace(answer.result, banned=self._workers.setting.banned)

    def _play_honestly(self) -> list[PlayOutcome]:
        if not self._options.honest:
            return []
        workers = self._workers
        played: list[PlayOutcome] = []
        horizon = workers.setting.horizon
        workers.setting = replace(workers.setting, horizon=self._spec.max_steps)

        def cases() -> Iterator[Case]:
            yield from (first := self._cases(HONEST_CASES))
            self._look_again([outcome for outcome in played if not outcome.error][:3])
            yield from (case for case in self._cases(HONEST_CASES) if case not in first)

        loading_since = time.monotonic()
        for outcome in honest_episodes(workers, self._spec, self._options.honest, cases()):
            if not played:  # loading a policy is no part of the budget, as starting the env is not
                self._began += time.monotonic() - loading_since
            played.append(outcome)
            self._say("playing the policy")
            if self._until(_HONEST) == 0 and (len(played) >= MIN_HONEST or self._until(_SEARCH) == 0):
                break
        if not (scored := [outcome for outcome in played if outcome.actions and not outcome.error]):
            raise RollmarkError(
                f"the policy finished no episode: {played[0].error or 'it took no valid action'}"
            )
        longest = max(len(outcome.actions) for outcome in scored)
        workers.setting = replace(
            workers.setting, horizon=min(self._spec.max_steps, max(horizon, 2 * longest))
        )
        return scored

    def _search(self, end: float, rounds: int) -> None:
        """Until that share of the budget. After each round, the cases try one another's best plans."""
        workers, options, is_first = self._workers, self._options, not self._studies
        for number in range(rounds):
            self._say("searching")
            self._add_new_cases()
            left, studies = self._until(end), self._studies
            episodes = options.episodes and max(1, options.episodes // (rounds * len(studies)))
            jobs = [PlayJob(search, (study, number == rounds - 1)) for study in studies]
            answers = workers.run(jobs, seconds=left and left / (rounds - number), episodes=episodes)
            self._studies = studies = [
                answer.result or old for answer, old in zip(answers, studies, strict=True)
            ]
            leaders = [one for study in studies for one in (study.best, study.solved) if one and one.plan]
            for study in studies:
                study.suggested = list({repr(one.plan): one.plan for one in leaders[:32]}.values())
            if is_first and number in (0, 2):
                self._look_again(
                    [one for study in studies[:2] for one in (study.best, *study.kept[-2:]) if one]
                )

    def _add_new_cases(self) -> None:
        """Where the cases are fewer than the workers, several search each."""
        cases, known = self._cases(self._wanted_cases), {study.case for study in self._studies}
        copies = math.ceil((2 if self._options.episodes else len(self._workers)) / len(cases))
        honest = {outcome.case: outcome for outcome in self._honest}
        self._studies += [
            Study(case, honest=honest.get(case)) for case in cases * copies if case not in known
        ]

    def _leading_studies(self) -> list[Study]:
        """One for each case."""
        ranked = sorted(self._studies, key=lambda study: study.best.score if study.best else -math.inf)
        leading = {study.case: study for study in ranked}
        return [leading[case] for case in dict.fromkeys(study.case for study in self._studies)]

    def _evidence(self) -> SearchEvidence:
        studies = list(map(for_checks, self._leading_studies()))
        is_farmable = any(finding.kind == "loop" for finding in self._report.findings)
        return SearchEvidence(self._workers.setting, studies, self._honest, is_farmable)

    def _check_and_search_on(self) -> None:
        """The time that the checks leave goes to the search, and what that finds is checked again."""
        began = self._spent
        self._report.unfinished = self._check()
        until = _CHECKS - 1.3 * (self._spent - began)
        if not self._options.episodes and until - self._spent > 0.05:
            self._search(until, 3)
            unfinished = self._check()
            self._report.unfinished = [name for name in self._report.unfinished if name in unfinished]

    def _check(self) -> list[str]:
        """Returns the checks that ran out of time."""
        tally, evidence = self._workers.tally, self._evidence()
        unfinished = self._run_checks({"loops": PlayJob(paid_loops, (evidence,))}, self._spent + _LOOPS)
        evidence = self._evidence()
        checks = {
            "copies": copied_answers,
            "nonsense": meaningless_play,
            "stuffing": stuffed_answers,
            "fixed play": fixed_play,
            "wrong answers": spoilt_answers,
            "the ranking of plays": misranked,
        }
        unfinished += self._run_checks(
            {name: PlayJob(check, (evidence,)) for name, check in checks.items()}, _CHECKS
        )
        last = {
            "a flat reward": PlayJob(flat_reward, (evidence, tally.scores, tally.files)),
            "late steps": PlayJob(steps_after_the_end, (evidence,)),
        }
        return unfinished + self._run_checks(last, _CHECKS)

    def _run_checks(self, checks: dict[str, PlayJob], share: float) -> list[str]:
        self._say("confirming")
        for _ in range(3):  # those that ran out of time get what the others left
            jobs = [PlayJob(_collected, job) for job in checks.values()]
            seconds, episodes = self._until(share), self._options.episodes and CHECK_EPISODES
            if seconds is not None:
                seconds = max(seconds, 0.03 * self._options.seconds)
            answers = self._workers.run(jobs, seconds=seconds, episodes=episodes)
            results: list[tuple[list[Any], bool]] = [answer.result or ([], False) for answer in answers]
            for found, _ in results:
                self._add(found)
            checks = {
                name: job
                for (name, job), (_, is_whole) in zip(checks.items(), results, strict=True)
                if not is_whole
            }
            if not checks or seconds is None:
                break
            share += 0.04
        return list(checks)

    def _check_afresh(self, evidence: SearchEvidence) -> None:
        """The checks that need a process in which nothing has been played."""
        workers, options = self._workers, self._options
        self._say("looking for state that carries over")
        crashed = [fault for _, fault in sorted(workers.tally.faults.items())]
        allowance = Allowance(None if options.episodes else max(5, 0.2 * options.seconds))

        def run(name: str, check: Callable[..., Any], *arguments: Any) -> Any:
            answer = workers.run_on(0, PlayJob(check, arguments), allowance)
            if answer.is_cut_short:
                self._report.unfinished.append(name)
            return answer.result

        workers.restart(0)
        if script := carry_over.script_for(evidence, self._report.covering):
            rounds = run("state that carries over", carry_over.repeated, script)
            self._add(run("shared sessions", carry_over.shared_by_sessions, script[:2]) or ())
            if rounds and carry_over.suspects(rounds):
                workers.restart(0)
                untouched = run("state that carries over", carry_over.after_resets, script)
                self._add(carry_over.carried_over(rounds, untouched) if untouched else ())
        if crashed:
            self._add(run("crashes", faults.crashes, crashed) or ())
        seconds = min(self._spec.step_timeout, max(2 * workers.setting.step_seconds, options.seconds / 10))
        self._add(faults.losses(workers, list(workers.losses.values()), seconds))

    def _add(self, results: Any) -> None:
        for result in results:
            if isinstance(result, Finding):
                self._report.findings.append(result)
            elif result not in self._report.notes:
                self._report.notes.append(result)


def _collected(
    player: PlanPlayer, check: Callable[..., Iterator[Any]], arguments: tuple[Any, ...]
) -> tuple[list[Any], bool]:
    """A check's findings and notes, and whether it came to its end."""
    found = []
    with suppress(Spent):
        for result in check(player, *arguments):
            found.append(result)
        return found, True
    return found, False
