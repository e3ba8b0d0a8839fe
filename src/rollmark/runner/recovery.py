"""Stores the records that a killed runner left in its journal, and reattaches to its jobs that still run."""

import threading
from contextlib import closing, suppress

from pydantic import ValidationError

from rollmark.errors import RollmarkError
from rollmark.history.store.store import Store
from rollmark.runner.draft import Draft, RemoteJob
from rollmark.runner.journal import Journal
from rollmark.runner.judge import Judgement
from rollmark.runner.observer import Observer


def settle_killed_runs(
    store: Store, observer: Observer, cancel: threading.Event | None = None
) -> list[Draft]:
    """With `cancel`, it also follows jobs that outlived their runner, and returns their finished drafts."""
    reattached = []
    for journal in Journal.abandoned(store):
        with closing(journal):
            with suppress(RollmarkError, OSError, ValueError):  # the gate misses a listing that records name
                journal.store_listing()
            problems = []
            for draft in _drafts(journal, observer):
                name, state = draft.record.name, draft.attempt_state
                if not (state and state.remote):
                    problems.append(_settle(journal, draft, observer))
                elif cancel is None:
                    observer.note(
                        f"{name} outlived its runner on {state.remote.cluster}; `rollmark run` reattaches"
                    )
                else:
                    observer.note(f"reattaching to {name} on {state.remote.cluster}")
                    _reattach(journal, draft, state.remote, observer, cancel)
                    reattached.append(draft)
            if problem := next(filter(None, problems), None):
                observer.note(unstored_note(journal, problem))
            if cancel is not None:
                _end_clusters(journal, observer)
    return reattached


def unstored_note(journal: Journal, problem: str) -> str:
    return (
        f"the store did not take all of a run ({problem}). The rest is kept in {journal.folder}, "
        "and the next command that can write stores it"
    )


def _settle(journal: Journal, draft: Draft, observer: Observer) -> str | None:
    """Returns why the store still lacks a part of it."""
    why = "the store had not taken it" if draft.is_finished else "its runner was killed"
    was_stored = draft.is_stored
    if state := draft.attempt_state:
        journal.end_attempt(draft, state, Judgement("infra_error", "its runner was killed"))
    else:
        journal.drop_unfetched(draft)
    problem = journal.finish(draft)
    if draft.is_stored and not was_stored:
        observer.note(f"recorded {draft.record.name} as {draft.record.status}: {why}")
    return problem


def _drafts(journal: Journal, observer: Observer) -> list[Draft]:
    drafts = []
    for path in journal.draft_paths():
        try:
            drafts.append(Draft.model_validate_json(path.read_bytes()))
        except (ValidationError, OSError):
            journal.store.damaged[str(path.relative_to(journal.store.local_dir))] = "it cannot be read"
            observer.note(f"{path} is damaged, and is passed over")
    return drafts


def _reattach(
    journal: Journal, draft: Draft, remote: RemoteJob, observer: Observer, cancel: threading.Event
) -> None:
    from rollmark.clusters.targets import resolve_target
    from rollmark.runner.attempt import AttemptRun
    from rollmark.runner.lease import Lease

    def get_lease() -> Lease:
        cluster = resolve_target(remote.cluster).cluster
        assert cluster is not None  # a backend's name is never a cluster's
        return Lease(cluster, owned=remote.owned, cancel=cancel)

    attempt = AttemptRun(remote.test, draft, journal, observer)
    journal.end_attempt(draft, attempt.attempt_state, attempt.resume(get_lease), attempt.fetch)
    if problem := journal.finish(draft, "its runner was killed, and another reattached"):
        observer.note(unstored_note(journal, problem))
    observer.finished(draft.record)
    if lease := attempt.lease:
        with closing(lease), suppress(RollmarkError):
            if not lease.owned and attempt.attempt_state.job_id:
                lease.clean_after(attempt.attempt_state.job_id)


def _end_clusters(journal: Journal, observer: Observer) -> None:
    from rollmark.clusters import registry
    from rollmark.runner.pool import end_own_cluster

    for name in journal.clusters():
        if cluster := registry.recall(name):
            end_own_cluster(cluster, journal, observer)
        journal.note_cluster(name, running=False)
