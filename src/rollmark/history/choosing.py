"""Which commit `rollmark gate` is asked about."""

import re

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.ancestry import Lineage
from rollmark.history.evidence import ABANDONED_AFTER_DAYS, Evidence
from rollmark.history.run import DAY, short_commit
from rollmark.phrasing import count


def choose(evidence: Evidence, ref: str | None, branch: str | None) -> tuple[Lineage, list[str]]:
    """The commit, and remarks on the choice. The branch `HEAD` stands for the runs that were on none."""
    location, checkout = evidence.store.location, evidence.checkout
    remarks = [] if evidence.last_run else [f"{location} has no runs"]
    if ref is not None:
        return evidence.lineage(_resolve(evidence, ref), None if branch == "HEAD" else branch), remarks
    if branch is None and checkout:
        if checkout.has_edits():
            remarks.append("the working tree has uncommitted changes, which this verdict is not about")
        return evidence.checked_out(), remarks

    if branch is None:
        lineage = evidence.latest_on(evidence.main_branch)
    else:
        lineage = evidence.latest_on(None if branch == "HEAD" else branch)
        if lineage.branch not in evidence.last_run:
            hint = did_you_mean(branch, filter(None, evidence.last_run))
            remarks = [f"{location} has no runs on the branch {branch!r}{hint}"]
    _refuse_another_repository(evidence, lineage)
    if later := evidence.tested_descendants(lineage):
        remarks.append(f"the latest run was of an old commit; {count(len(later), 'later one')} ran before it")
    if checkout and lineage.commit not in (None, checkout.head):
        remarks.append(f"the checkout is at {short_commit(checkout.head)}, which this verdict is not about")
    return lineage, remarks


def _resolve(evidence: Evidence, ref: str) -> str:
    if evidence.checkout and (commit := evidence.checkout.resolve(ref)):
        return commit
    if re.fullmatch(r"[0-9a-fA-F]{4,64}", ref):
        found = {one for one in evidence.commits | evidence.parents.keys() if one.startswith(ref.lower())}
        if len(ref) in (40, 64):
            return ref.lower()
        if found and all(max(found, key=len).startswith(one) for one in found):
            return max(found, key=len)
        if found:
            raise UsageError(f"--commit {ref} fits {len(found)} commits; give more of the hash")
    if evidence.checkout:
        raise UsageError(f"neither this clone nor the store has a commit {ref!r}; `git fetch` it first")
    raise UsageError(f"the store has no commit {ref!r}; outside a checkout, give a hash or use --branch")


def _refuse_another_repository(evidence: Evidence, lineage: Lineage) -> None:
    """In a shared store, a branch's latest run may be of a project that nobody asked about."""
    location, checkout = evidence.store.location, evidence.checkout
    if checkout and evidence.are_unrelated(checkout.head, lineage.commit):
        files = {one.file for one in evidence.listings.values()}
        if any(evidence.blob(checkout.head, file) for file in files):  # else it is not the project's folder
            raise UsageError(f"the runs in {location} are of another repository than this checkout")
    starts = evidence.starts.get(lineage.branch, [])
    recent = (start for start in starts if start.time >= starts[-1].time - ABANDONED_AFTER_DAYS * DAY)
    if any(evidence.are_unrelated(start.commit, lineage.commit) for start in recent):
        raise UsageError(
            f"{location} has runs of {lineage.branch} from more than one repository; "
            "judge in the checkout of one, or give --commit"
        )
