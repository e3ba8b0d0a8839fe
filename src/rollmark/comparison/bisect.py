"""`rollmark bisect`: a search over real commits, which resumes from its own stored records."""

import hashlib
import random
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from rollmark.comparison.pairs import Sample
from rollmark.comparison.question import Question
from rollmark.comparison.revisions import Revisions, shared_cluster
from rollmark.comparison.sampling import Sampler, sample_of
from rollmark.comparison.search import Search
from rollmark.comparison.surroundings import what_else_changed
from rollmark.errors import InfraError, UsageError
from rollmark.history.record import FAILING, BisectEnd, Bisection, Record, new_id
from rollmark.phrasing import count
from rollmark.runner.runner import Runner
from rollmark.system.git import UNSHALLOW, GitError, git, is_shallow

RESUME_WITHIN = timedelta(days=7)


def bisect(
    runner: Runner, revisions: Revisions, question: Question, max_pairs: int, tell: Callable[[str], None]
) -> Bisection:
    """Stores its answer. Raises Cancelled or InfraError, and the same call then goes on from there."""
    store = runner.store
    if question.good == question.bad:
        changes = what_else_changed(store, question.good_record, question.bad_record)
        return _stored(runner, question, "surroundings", changes=changes)
    commits = line_of_commits(revisions, question.good, question.bad)
    good, bad = (
        revisions.at(end).plan(question.test, question.smoke) for end in (question.good, question.bad)
    )
    if place := revisions.at(question.good).names_the_checkout(good):
        raise UsageError(f"{place} names {revisions.checkout} in full, so no other commit would run")
    group = _group_of(runner, question, max_pairs)
    sampler = Sampler(runner, shared_cluster(good, bad)[0], "bisect", group)
    earlier: dict[str | None, deque[Record]] = defaultdict(deque)
    for record in store.comparison_records(question.test):
        is_recent = datetime.now(UTC) - record.finished_at < RESUME_WITHIN
        if record.run_group == group and is_recent and record.status in ("passed", "skipped", *FAILING):
            earlier[record.source.commit].append(record)
    if earlier:
        tell(f"going on from the {count(sum(map(len, earlier.values())), 'run')} of an interrupted bisect")

    def measure(commit: str) -> Sample:
        if earlier[commit]:
            sampler.records.append(earlier[commit].popleft())
            return sample_of(sampler.records[-1], store)
        sample = sampler.sample(revisions.at(commit))
        if sample.status == "lost":
            raise InfraError(
                f"{commit[:8]} could not be run: {sample.reason}", "the same command goes on from here"
            )
        return sample

    # The same seed asks for the same runs again, which is all that resuming takes.
    search = Search(
        commits,
        question.good,
        measure,
        question.metric,
        max_pairs,
        random.Random(group),
        tell,
        question.seeks_failure,
    )
    search.run()
    return _conclude(runner, revisions, question, search, sampler.records)


def line_of_commits(revisions: Revisions, good: str, bad: str) -> list[str]:
    """The first parents from `bad` back to the first that `good` has, oldest first."""
    checkout = revisions.checkout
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
        "metric": search.metric,
        "runs": len(records),
        "drop": drop and drop.estimate.change,
        "reach": drop and drop.estimate.reach,
        "detail": drop and drop.note,
        "skipped": [commit for commit in search.commits if commit in search.skipped],
        "suspects": list(search.suspects),
    }
    if search.end == "found" and step:
        [culprit] = search.suspects
        subject = git(revisions.checkout, "log", "-1", "--no-show-signature", "--format=%s", culprit, "--")
        estimate = step.estimate
        known |= {"culprit": culprit, "subject": subject, "detail": step.note}
        return _stored(
            runner, question, "found", change=estimate.change, low=estimate.low, high=estimate.high, **known
        )
    today = [record for record in records if record.source.commit == question.good]
    if search.end == "not_reproduced" and today and question.is_bad_too(today):
        changes = what_else_changed(runner.store, question.good_record, today[-1])
        return _stored(runner, question, "surroundings", changes=changes, **known)
    if drop and drop.estimate.verdict == "undecided" and drop.wants_more and search.end == "not_reproduced":
        return _stored(runner, question, "too_noisy", **known)
    return _stored(runner, question, search.end, **known)


def _stored(runner: Runner, question: Question, end: BisectEnd, **known: Any) -> Bisection:
    asked: dict[str, Any] = {
        key: getattr(question, key) for key in ("test", "metric", "smoke", "good", "bad")
    }
    asked["alarm_run"] = question.alarm and question.alarm.bounds[1].id
    bisection = Bisection(id=new_id(), at=datetime.now(UTC), end=end, **asked | known)
    runner.store.put_bisection(bisection)
    return bisection
