"""`prune`."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from rollmark.cli.options import DEFAULT_STORE, JsonOption, StoreOption, parse_seconds, print_json, store_at
from rollmark.errors import UsageError
from rollmark.phrasing import count

app = typer.Typer()

_CENTURY = 100 * 365 * 86400  # nothing is older, and a date may not go much further back


@app.command(epilog="Example: rollmark prune --older-than 90d --dry-run")
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="Keep what is younger than this, such as 90d.")
    ],
    on: Annotated[
        str | None,
        typer.Option(metavar="CLUSTER", help="Prune this cluster's job files instead: its name, or its URL."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Remove old logs and artifacts from a store or a cluster. Every record stays."""
    from rich.filesize import decimal

    if not older_than.strip()[-1:].isalpha():  # elsewhere it means seconds, and here days would be meant
        raise UsageError(f"--older-than {older_than}: give a unit, as in 90d or 12h")
    seconds = min(parse_seconds("--older-than", older_than), _CENTURY)
    if on and store != DEFAULT_STORE:
        raise UsageError("choose one of --on and --store")
    place, pruned = _prune_cluster(on, seconds, dry_run) if on else _prune_store(store, seconds, dry_run)
    sizes = [size for files in pruned.values() for size in files]
    total = None if None in sizes else sum(filter(None, sizes))
    if as_json:
        print_json({"dry_run": dry_run, "runs": list(pruned), "files": len(sizes), "bytes": total})
    elif not pruned:
        print(f"{place} has no log or artifact that is older than {older_than}.")
    else:
        files = count(len(sizes), "file") + ("" if total is None else f" ({decimal(total)})")
        owners = count(len(pruned), "job" if on else "run")
        verb = "Would remove" if dry_run else "Removed"
        print(f"{verb} {files} of {owners} from {place}. Every record stays.")
        if total is None:
            print("The branch's earlier commits still hold them, so the repository is no smaller.")


def _prune_store(
    location: str, seconds: float, dry_run: bool
) -> tuple[str, Mapping[str, Sequence[int | None]]]:
    from rollmark.history.store.pruning import prune_store

    store = store_at(location)
    if not (store.count_tests() or store.blobs.stamps("comparisons")):
        raise UsageError(f"the store {location} has no runs; check --store")
    return location, prune_store(store, datetime.now(UTC) - timedelta(seconds=seconds), dry_run=dry_run)


def _prune_cluster(on: str, seconds: float, dry_run: bool) -> tuple[str, Mapping[str, Sequence[int | None]]]:
    from rollmark.clusters.ray_api import RayApi
    from rollmark.clusters.targets import resolve_target
    from rollmark.runner.compatibility import check_supported
    from rollmark.runner.lease import Lease

    if not (cluster := resolve_target(on).cluster):
        raise UsageError(f"--on {on}: give a cluster that is up, by its name in `cluster list` or by its URL")
    with closing(Lease(cluster, owned=False, cancel=threading.Event())) as lease:
        # A newer Ray is let through, since tests that named it may have left files there.
        check_supported(lease.ask(RayApi.ray_version), f"{cluster.name} has", is_under_test=True)
        return cluster.name, lease.prune_jobs(seconds, dry_run=dry_run)
