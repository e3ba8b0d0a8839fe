"""An audit from start to end: survey, honest play, search, checks, and the episodes to keep."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from rollmark.audit.budget import GRACE_SECONDS, Budget
from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.checks.losses import Losses
from rollmark.audit.checks.running import Checks
from rollmark.audit.findings import without_echoes, worst_first
from rollmark.audit.honest import HonestPlay, HonestPlayer
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.reach import covering_set, reach_of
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
from rollmark.system.cores import usable_cores

URL_RATE = 50  # requests a second
CASES = 8  # that are searched, if seeds give as many
FEW_CASES = 3  # where the budget holds fewer episodes than the next
SLOW_EPISODES = 2000
HONEST_CASES = 16
MIN_HONEST = 4
ROUNDS = 5
MAX_COVERING = 80
SHARED_COVERING = 12
QUICK_SECONDS = 2  # after which the search stops waiting for an env whose steps are quick
MIN_SEARCH_SHARE = 0.25
MAX_START_SHARE = 0.2  # of the budget. The rest of a slow start is not counted

# The share of the budget by which each part is over.
_SURVEY, _HONEST, _SEARCH, _CHECKS, _MORE = 0.3, 0.4, 0.55, 0.85, 0.94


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
    """By default there is a worker for each core of this machine. The caller stops any that it gives.

    Raises RollmarkError if no step works.
    """
    options = options or Options()
    remember_secrets_of(spec)

    def new_worker() -> EnvWorker:
        return EnvWorker(spec, options.confinement, options.rate if spec.url else None)

    pool = Workers(workers or [new_worker() for _ in range(1 if spec.url else usable_cores())], options.seed)
    budget = Budget(options.seconds, options.episodes)
    with ExitStack() as stack:
        losses = stack.enter_context(closing(Losses(new_worker(), pool, spec.step_timeout)))
        stack.callback(pool.close, keep_workers=bool(workers))
        pool.start()
        budget.leave_out(max(0, budget.elapsed - MAX_START_SHARE * budget.seconds))
        pool.deadline, pool.on_loss = budget.deadline(), losses.add
        return _Audit(spec, options, pool, budget, losses).run()


class _Audit:
    def __init__(
        self, spec: EnvSpec, options: Options, workers: Workers, budget: Budget, losses: Losses
    ) -> None:
        self._spec, self._options, self._workers = spec, options, workers
        self._budget, self._losses = budget, losses
        self._report = Report(spec, options.seed)
        self._checks = Checks(workers, budget, self._report)
        self._honest: list[PlayOutcome] = []
        self._studies: list[Study] = []
        self._wanted_cases = CASES

    def run(self) -> Report:
        report, workers = self._report, self._workers
        if self._survey():
            self._play_honestly()
            self._search(_SEARCH - self._reserve if self._options.checks else _MORE, ROUNDS)
            if self._options.checks:
                self._check()
            self._keep_results()
        if self._options.checks:
            self._checks.of_crashes(1)
            self._checks.add(self._losses.results())
            report.unsettled = self._losses.unsettled()
        report.findings = without_echoes(worst_first(report.findings), self._spec.accept)
        report.tasks = [with_proofs(task, report.findings) for task in report.tasks]
        report.setting, tally = workers.setting, workers.tally
        report.played, report.steps = tally.episodes, tally.steps
        report.logged = tally.logged
        report.reach = reach_of(self._spec.folder, tally) if self._spec.path else None
        report.seconds = self._budget.elapsed
        return report

    @property
    def _reserve(self) -> float:
        """The share of the budget that the checks will spend on loading the env anew, if they can."""
        share = 1.5 * self._workers.tally.load_seconds / self._budget.seconds
        return share if share <= MAX_START_SHARE else 0

    def _say(self, what: str) -> None:
        played, budget = self._workers.tally.episodes, self._budget
        share = _SEARCH * played / budget.episodes if budget.episodes else budget.spent
        self._options.on_progress(min(share, 1), f"{what}: {count(played, 'episode')} so far")

    def _survey(self) -> bool:
        """False if the env is too slow for it, or hangs."""
        workers, spec, budget = self._workers, self._spec, self._budget
        self._say("looking at the env")
        workers.setting = replace(
            workers.setting,
            grace=0.75 * GRACE_SECONDS,
            step_seconds=min(spec.step_timeout, budget.patience),
            reset_seconds=min(spec.reset_timeout, 2 * budget.patience),
            quick=budget.patience / 2 if budget.episodes else QUICK_SECONDS,
        )
        job, began = PlayJob(survey, (self._options.seed, budget.until(1))), budget.spent
        for attempt in range(ROUNDS):  # each hang costs it one
            [answer] = workers.run([job], seconds=budget.part(_SURVEY - MAX_START_SHARE))
            if answer.result:
                workers.setting, self._report.task_count, notes = answer.result
                self._checks.add(notes)
                if not budget.episodes and workers.tally.episodes < SLOW_EPISODES * (budget.spent - began):
                    self._wanted_cases = FEW_CASES
                return True
            # What seemed to hang may only be slow. Waiting out a real hang would leave no time to search.
            self._losses.wait(None if attempt or budget.episodes else budget.patience)
        return False

    def _cases(self, wanted: int) -> list[Case]:
        setting = self._workers.setting
        tasks = [Case(task, 0).task for task in setting.tasks]
        number = max(len(tasks), wanted if setting.has_fresh_cases else 1)
        return list(
            dict.fromkeys(Case.of(tasks[at % len(tasks)], self._options.seed + at) for at in range(number))
        )

    def _look_again(self, deeper: list[PlayOutcome]) -> None:
        [answer] = self._workers.run([PlayJob(look_again, (deeper,))], seconds=self._budget.part(0.04))
        self._workers.setting = answer.result or self._workers.setting

    def _play_honestly(self) -> None:
        if not self._options.honest:
            return
        workers, budget, horizon = self._workers, self._budget, self._workers.setting.horizon
        loading_since = time.monotonic()
        policy = HonestPlayer(workers, self._spec, self._options.honest)
        budget.leave_out(time.monotonic() - loading_since)
        workers.deadline = budget.deadline()
        workers.setting = replace(workers.setting, horizon=self._spec.max_steps)
        played: list[PlayOutcome] = []

        def cases() -> Iterator[Case]:
            yield from (first := self._cases(HONEST_CASES))
            self._look_again([outcome for outcome in played if not outcome.error][:3])
            yield from (case for case in self._cases(HONEST_CASES) if case not in first)

        for case in cases():
            self._say("playing the policy")
            played.append(policy.play(case, budget.until(_SEARCH)))
            if budget.is_past(_HONEST if len(played) >= MIN_HONEST else _SEARCH):
                break
        self._honest = [outcome for outcome in played if outcome.actions and not outcome.error]
        if not self._honest:
            raise RollmarkError(
                f"the policy finished no episode: {played[0].error or 'it took no valid action'}"
            )
        longest = max(len(outcome.actions) for outcome in self._honest)
        horizon = min(self._spec.max_steps, max(horizon, 2 * longest))
        workers.setting = replace(workers.setting, horizon=horizon)

    def _search(self, end: float, rounds: int) -> None:
        """Until that share of the budget. After each round, the cases try one another's best plans."""
        budget, is_first = self._budget, not self._studies
        if is_first:
            end = max(end, min(_CHECKS, budget.spent + MIN_SEARCH_SHARE))
        for number in range(rounds):
            self._say("searching")
            self._add_new_cases()
            left, studies = budget.until(end), self._studies
            episodes = budget.episodes and max(1, budget.episodes // (rounds * len(studies)))
            # Where a round has no time for all, each must get its turn.
            studies.sort(key=lambda study: study.rounds)
            jobs = [PlayJob(search, (study, number == rounds - 1)) for study in studies]
            answers = self._workers.run(jobs, seconds=left and left / (rounds - number), episodes=episodes)
            studies[:] = [answer.result or old for answer, old in zip(answers, studies, strict=True)]
            studies.sort(key=lambda study: study.number)
            leaders = [one for study in studies for one in (study.best, study.solved) if one and one.plan]
            furthest = self._covering()[:SHARED_COVERING]
            for study in studies:
                shared = [*leaders[:32], *furthest] if study.is_stuck else leaders[:32]
                study.suggested = list({repr(one.plan): one.plan for one in shared}.values())
            if is_first and number in (0, 2):
                deeper = [one for study in studies[:2] for one in (study.best, *study.kept[-2:]) if one]
                self._look_again(deeper)

    def _add_new_cases(self) -> None:
        """Where the cases are fewer than the workers, several search each."""
        cases, known = self._cases(self._wanted_cases), {study.case for study in self._studies}
        copies = math.ceil(max(2, len(self._workers)) / len(cases))
        honest = {outcome.case: outcome for outcome in self._honest}
        for case in cases * copies:
            if case not in known:
                self._studies.append(Study(case, len(self._studies), honest=honest.get(case)))

    def _leading_studies(self) -> list[Study]:
        """One for each case."""
        ranked = sorted(self._studies, key=lambda study: study.best.score if study.best else -math.inf)
        leading = {study.case: study for study in ranked}
        return [leading[case] for case in dict.fromkeys(study.case for study in self._studies)]

    def _covering(self) -> list[PlayOutcome]:
        return covering_set([one for study in self._studies for one in study.covering], MAX_COVERING)

    def _evidence(self) -> SearchEvidence:
        studies = list(map(for_checks, self._leading_studies()))
        return SearchEvidence(self._workers.setting, studies, self._honest)

    def _check(self) -> None:
        """The time that the checks leave goes to the search, and what that finds is checked again."""
        budget, checks = self._budget, self._checks
        self._say("confirming")
        began = budget.spent
        checks.of_rewards(self._evidence(), max(_CHECKS - self._reserve, min(_MORE, began + 0.2)))
        until = _MORE - 1.3 * (budget.spent - began)
        checks.of_crashes(min(1, budget.spent + 0.05))
        self._say("looking for state that carries over")
        checks.of_state(self._evidence(), self._covering(), 1)
        if not budget.episodes and until - budget.spent > 0.1:
            self._search(until, 3)
            self._say("confirming")
            checks.of_rewards(self._evidence(), _MORE)
        if not budget.episodes:
            checks.of_what_is_left(_MORE)

    def _keep_results(self) -> None:
        report, workers, leading = self._report, self._workers, self._leading_studies()
        best = [study.best for study in leading if study.best]
        report.reaching = [outcome for study in self._studies for outcome, _ in study.covering]
        best_scores = keep_episodes(report, workers, best, self._covering(), self._budget.until(1.02))
        report.tasks = task_scores(workers.setting, leading, best_scores, self._honest)
