"""`cluster up`, `list`, `down`, `reap` and `render`: clusters that are launched by hand."""

import json
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.interruption import INTERRUPTED, interruption
from rollmark.cli.options import (
    BACKEND_NAMES,
    DEFAULT_SUITE,
    JsonOption,
    SuiteOption,
    parse_seconds,
    print_json,
    print_table,
)
from rollmark.errors import InfraError, RollmarkError, UsageError, did_you_mean

if TYPE_CHECKING:
    from rollmark.clusters.backend import Cluster, ClusterRequest

app = typer.Typer()
cluster_app = typer.Typer(no_args_is_help=True, help="Launch, list and end clusters by hand.")
app.add_typer(cluster_app, name="cluster")

TemplateArgument = Annotated[str, typer.Argument(metavar="TEMPLATE", help="A compute template.")]
KindOption = Annotated[str, typer.Option("--on", metavar="TARGET", help=f"One of {BACKEND_NAMES}.")]
AnyKindOption = Annotated[
    str | None, typer.Option("--on", metavar="TARGET", help=f"Where to search for our tags: {BACKEND_NAMES}.")
]
NameOption = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Default: a new one")]
AppConfigOption = Annotated[str | None, typer.Option(metavar="FILE", help="Its image and packages.")]
LifetimeOption = Annotated[str, typer.Option(metavar="TIME", help="After this it ends itself.")]


@cluster_app.command(
    epilog="Example: rollmark cluster up 4gpus_544_cpus.yaml --on aws --name scratch --lifetime 4h"
)
def up(
    template: TemplateArgument,
    on: KindOption = "local",
    name: NameOption = None,
    lifetime: LifetimeOption = "2h",
    app_config: AppConfigOption = None,
    suite: SuiteOption = DEFAULT_SUITE,
    as_json: JsonOption = False,
) -> None:
    """Launch a cluster for `run --on NAME`."""
    from contextlib import ExitStack, closing

    from rollmark.clusters import registry, targets
    from rollmark.phrasing import duration
    from rollmark.runner.lease import Cancelled, Lease

    backend = targets.backend_of(on)
    request = _request(template, app_config, name, lifetime, suite)
    backend.render(request)
    if request.name in {cluster.name for cluster in _clusters(None)[0]}:
        raise UsageError(f"the cluster {request.name} is already up")
    _note(f"starting {request.name} on {on}")
    with interruption() as cancel, ExitStack() as teardown:
        try:
            cluster = targets.launch(on, replace(request, cancel=cancel, note=_note))
            teardown.callback(targets.end_cluster, cluster)
            registry.remember(cluster)
            with closing(Lease(cluster, owned=True, cancel=cancel)) as lease:
                lease.wait_for_nodes(cluster.nodes or 1, request.start_timeout)
        except Cancelled:
            raise typer.Exit(INTERRUPTED) from None
        registry.remember(cluster := backend.keep(cluster, request.lifetime))
        teardown.pop_all()  # it is ready, so it stays
    if cluster.expires_at and (left := cluster.expires_at - time.time()) < request.lifetime - 60:
        lifetime = f"{duration(left)}, until its time limit"
    if as_json:
        print_json(_describe(cluster))
    else:
        print(f"{cluster.name} is up for {lifetime}. Use it with `rollmark run --on {cluster.name}`.")


@cluster_app.command("list", epilog="Example: rollmark cluster list --on aws")
def list_clusters(on: AnyKindOption = None, as_json: JsonOption = False) -> None:
    """Show this machine's clusters and those that it launched, or all of ours on one target."""
    from rollmark.phrasing import duration

    def time_left(cluster: "Cluster") -> str:
        if cluster.expires_at is None:
            return "unknown"
        return "expired" if _is_expired(cluster) else duration(cluster.expires_at - time.time())

    clusters, unsearched = _clusters(on)
    if as_json:
        print_json([_describe(cluster) for cluster in clusters])
    elif clusters:
        print_table(("Cluster", "On", "Ends in"), [(one.name, one.kind, time_left(one)) for one in clusters])
    elif not unsearched:
        print("No cluster is up.")
    if unsearched:
        raise InfraError(*unsearched)


@cluster_app.command(epilog="Example: rollmark cluster down scratch")
def down(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="As `cluster list` shows it.")],
    on: AnyKindOption = None,
    as_json: JsonOption = False,
) -> None:
    """End clusters now."""
    clusters, unsearched = _clusters(on)
    known = {cluster.name: cluster for cluster in clusters}
    if (unknown := [name for name in names if name not in known]) and not unsearched:
        elsewhere = "" if on else "; for one that another machine launched, add --on TARGET"
        raise UsageError(
            *(f"no cluster {name!r} is up{did_you_mean(name, known) or elsewhere}" for name in unknown)
        )
    problems = [*(f"{name} was not found" for name in unknown), *unsearched]
    _end([known[name] for name in names if name in known], as_json, problems)


@cluster_app.command(epilog="Example: rollmark cluster reap --on kubernetes")
def reap(on: AnyKindOption = None, as_json: JsonOption = False) -> None:
    """End our clusters that are past their lifetime. With --on, it needs no local state."""
    clusters, unsearched = _clusters(on)
    _end(filter(_is_expired, clusters), as_json, unsearched)


@cluster_app.command(epilog="Example: rollmark cluster render 8gpus_64cpus.yaml --on kubernetes")
def render(
    template: TemplateArgument,
    on: KindOption = "local",
    name: NameOption = None,
    lifetime: LifetimeOption = "2h",
    app_config: AppConfigOption = None,
    suite: SuiteOption = DEFAULT_SUITE,
    as_json: JsonOption = False,
) -> None:
    """Print what `up` would submit."""
    import yaml

    from rollmark.clusters.targets import backend_of
    from rollmark.system.secrets import Redactor

    request = _request(template, app_config, name, lifetime, suite)
    # Jinja may have written a secret into a command or a package's URL.
    redactor = Redactor({**os.environ, **request.software.env_vars})
    rendered = json.loads(redactor.text(json.dumps(backend_of(on).render(request))))
    if as_json:
        print_json(rendered)
    else:
        print(yaml.safe_dump(rendered, sort_keys=False, width=1000), end="")


def _note(text: str) -> None:
    print(text, file=sys.stderr)


def _request(
    template: str, app_config: str | None, name: str | None, lifetime: str, suite: Path
) -> "ClusterRequest":
    from rollmark.clusters import registry, targets
    from rollmark.clusters.backend import ClusterRequest, new_name
    from rollmark.suite.app_config import load_software
    from rollmark.suite.planner import find_template
    from rollmark.suite.shape import Software
    from rollmark.suite.templates import load_shape

    if name is not None and (not registry.NAME.fullmatch(name) or name in targets.backend_names()):
        raise UsageError(
            f"--name {name!r}: use up to 40 lower-case letters, digits and hyphens, "
            "starting with a letter, and not a target's name"
        )
    folders = [Path(), suite.parent]
    shape = load_shape(find_template(template, folders))
    software = load_software(find_template(app_config, folders)) if app_config else Software()
    return ClusterRequest(shape, software, parse_seconds("--lifetime", lifetime), name or new_name())


def _clusters(kind: str | None) -> tuple[list["Cluster"], list[str]]:
    """What a backend finds, with what only this machine remembers of it; and where it could not look."""
    from rollmark.clusters import registry
    from rollmark.clusters.backend import PartlySearched
    from rollmark.clusters.local.backend import LocalBackend
    from rollmark.clusters.targets import backend_of

    backend = backend_of(kind) if kind else LocalBackend()
    remembered = {cluster.name: cluster for cluster in registry.remembered()}
    try:
        live, unsearched = backend.find(), []
    except PartlySearched as error:
        live, unsearched = error.found, list(error.args)
    found = {cluster.name: cluster for cluster in live}
    for name, cluster in remembered.items():
        if cluster.kind == backend.kind and name in found:
            found[name] = replace(cluster, expires_at=found[name].expires_at)
        elif cluster.kind == backend.kind and backend.capabilities.on_this_machine:
            registry.forget(name)  # it has ended itself
        elif kind is None:
            found[name] = cluster
    return list(found.values()), unsearched


def _end(clusters: Iterable["Cluster"], as_json: bool, unsearched: list[str]) -> None:
    """One that cannot be ended does not spare the rest."""
    from rollmark.clusters.targets import end_cluster

    ended, problems = [], list(unsearched)
    for cluster in clusters:
        try:
            end_cluster(cluster)
            ended.append(cluster)
        except RollmarkError as error:
            problems.append(f"{cluster.name}: {error}")
    if as_json:
        print_json([_describe(cluster) for cluster in ended])
    else:
        print("\n".join(f"ended {cluster.name}" for cluster in ended) or "No cluster was ended.")
    if problems:
        raise InfraError(*problems)


def _is_expired(cluster: "Cluster") -> bool:
    return cluster.expires_at is not None and cluster.expires_at < time.time()


def _describe(cluster: "Cluster") -> dict[str, Any]:
    expires_at = datetime.fromtimestamp(cluster.expires_at, UTC) if cluster.expires_at else None
    return {
        "name": cluster.name,
        "target": cluster.kind,
        "expires_at": expires_at.isoformat(timespec="seconds") if expires_at else None,
        "dashboard_url": cluster.details.get("dashboard_url"),
    }
