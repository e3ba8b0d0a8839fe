"""`rollmark bisect`: a search over real commits, which resumes from its own stored records."""

import hashlib
import random
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rollmark.comparison.pairs import Sample
from rollmark.comparison.question import Question
from rollmark.comparison.revisions import Revision, Revisions, shared_cluster
from rollmark.comparison.sampling import REDONE, Sampler, sample_of
from rollmark.comparison.search import Search
from rollmark.errors import InfraError, UsageError
from rollmark.history.record import FAILING, BisectEnd, Bisection, Record, new_id
from rollmark.history.run import run_of_record
from rollmark.history.store.store import Store
from rollmark.history.surroundings import what_else_changed
from rollmark.phrasing import count
from rollmark.runner.runner import Runner
from rollmark.system.git import UNSHALLOW, GitError, git, is_shallow, subject_of

RESUME_WITHIN = timedelta(days=7)


def bisect(
    runner: Runner, revisions: Revisions, question: Question, max_pairs: int, tell: Callable[[str], None]
) -> Bisection:
    """Stores its answer. Raises Cancelled or InfraError, and the same call then goes on from there."""
    store = runner.store
    if question.good == question.bad:
        changes = _changes_between(store, question.good_record, question.bad_record)
        return _stored(runner, question, "surroundings", changes=changes)
    commits = line_of_commits(revisions.checkout, question.good, question.bad)
    # A range that begins before the test existed gets it from the bad end, or else from the working tree.
    lender = revisions.at(None if revisions.at(question.bad).lacks(question.test) else question.bad)
    may_borrow = revisions.at(question.good).lacks(question.test) and not lender.lacks(question.test)

    def at(commit: str) -> Revision:
        revision = revisions.at(commit)
        if may_borrow and revision.lacks(question.test):
            revision.borrow_from(lender)
        return revision

    good, bad = (at(end).plan(question.test, question.smoke) for end in (question.good, question.bad))
    if may_borrow:
        tell(f"commits that lack {question.test} take it from {lender.label}")
    group = _group_of(runner, question, max_pairs)
    sampler = Sampler(runner, revisions, shared_cluster(good, bad)[0], "bisect", group)
    earlier = _interrupted_runs(store, question.test, group)
    if earlier:
        tell(f"going on from the {count(sum(map(len, earlier.values())), 'run')} of an interrupted bisect")

    def measure(commit: str, pair: int | None) -> Sample:
        if earlier[commit]:
            record = earlier[commit].popleft()
            sampler.records.append(record)
            return sample_of(record, store)
        sample = sampler.sample(at(commit), pair)
        if sample.status == "lost":
            raise InfraError(
                f"{commit[:8]} could not be run: {sample.reason}", "the same command goes on from here"
            )
        return sample

    def searched(*, seeks_failure: bool) -> Search:
        """A failure is sought with the seeds that it came with, which are those of a run of the suite."""
        search = Search(
            commits,
            question.good,
            lambda commit, pair: measure(commit, None if seeks_failure else pair),
            question.metric,
            max_pairs,
            random.Random(group),  # it then asks for the same runs again, which is all that resuming takes
            tell,
            seeks_failure,
        )
        search.run()
        return search

    search = searched(seeks_failure=question.seeks_failure)
    if search.end == "not_reproduced" and question.metric is None and not question.seeks_failure:
        first = search.reproduction.samples[0]  # pair 0 has the suite's own seeds
        if (first.base.status, first.head.status) == ("passed", "failed"):
            search = searched(seeks_failure=True)
    return _conclude(runner, revisions, question, search, sampler.records)


def _interrupted_runs(store: Store, test: str, group: str) -> dict[str | None, deque[Record]]:
    """By commit, oldest first. There are none if one did not count, since a record does not say so."""
    runs: dict[str | None, deque[Record]] = defaultdict(deque)
    for record in store.comparison_records(test):
        if record.run_group == f"{group}{REDONE}":
            return defaultdict(deque)
        is_recent = datetime.now(UTC) - record.finished_at < RESUME_WITHIN
        if record.run_group == group and is_recent and record.status in ("passed", "skipped", *FAILING):
            runs[record.source.commit].append(record)
    return runs


def line_of_commits(checkout: Path, good: str, bad: str) -> list[str]:
    """The first parents from `bad` back to the first that `good` has, oldest first."""
    try:
        git(checkout, "merge-base", "--is-ancestor", good, bad)
        line = git(checkout, "rev-list", "--first-parent", "--reverse", bad, f"^{good}", "--").split()
        return [git(checkout, "rev-parse", "--verify", f"{line[0]}^"), *line]
    except GitError:
        cure = "--good must be an ancestor of --bad"
        cure = f"this clone is shallow: {UNSHALLOW}" if is_shallow(checkout) else cure
        raise UsageError(f"no line of commits leads from {good[:8]} to {bad[:8]}; {cure}") from None


def _group_of(runner: Runner, question: Question, max_pairs: int) -> str:
    """A finished bisect is never resumed: asked again, it measures again."""
    finished = [
        one.id
        for one in runner.store.bisections(question.test)
        if (one.good, one.bad) == (question.good, question.bad)
    ]
    place = runner.target.name
    asked = (question.test, question.metric, question.smoke, question.good, question.bad, place, max_pairs)
    return hashlib.sha256(ascii((asked, finished)).encode()).hexdigest()[:16]


def _conclude(
    runner: Runner, revisions: Revisions, question: Question, search: Search, records: list[Record]
) -> Bisection:
    drop, step = search.drop, search.step
    known: dict[str, Any] = {
        "metric": question.metric or search.metric,
        "measured_as": search.metric if question.metric not in (None, search.metric) else None,
        "runs": len(records),
        "drop": drop and drop.estimate.change,
        "reach": drop and drop.estimate.reach,
        "detail": drop and drop.note,
        "skipped": [commit for commit in search.commits if commit in search.skipped],
        "suspects": list(search.suspects),
    }
    if search.end == "found" and step:
        [culprit] = search.suspects
        subject = subject_of(revisions.checkout, culprit)
        estimate = step.estimate
        known |= {"culprit": culprit, "subject": subject, "detail": step.note}
        return _stored(
            runner, question, "found", change=estimate.change, low=estimate.low, high=estimate.high, **known
        )
    today = [record for record in records if record.source.commit == question.good]
    if search.end == "not_reproduced" and today and question.is_bad_too(today):
        changes = _changes_between(runner.store, question.good_record, today[-1])
        return _stored(runner, question, "surroundings", changes=changes, **known)
    if drop and drop.wants_more and search.end == "not_reproduced":
        return _stored(runner, question, "too_noisy", **known)
    return _stored(runner, question, search.end, **known)


def _changes_between(store: Store, before: Record | None, after: Record | None) -> list[str]:
    if before is None or after is None:
        return []
    return what_else_changed(run_of_record(before), run_of_record(after), store.packages)


def _stored(runner: Runner, question: Question, end: BisectEnd, **known: Any) -> Bisection:
    asked: dict[str, Any] = {
        key: getattr(question, key) for key in ("test", "metric", "smoke", "good", "bad")
    }
    asked["alarm_run"] = question.alarm and question.alarm.bounds[1].id
    bisection = Bisection(id=new_id(), at=datetime.now(UTC), end=end, **asked | known)
    runner.store.put_bisection(bisection)
    return bisection
