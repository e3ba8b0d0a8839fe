"""Chooses where an env runs."""

from typing import get_args

from rollmark.envs.hosts.embedded import EmbeddedHost
from rollmark.envs.hosts.embedded_app import Inexact, NotEmbeddable, say_it_is_served
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError


def open_host(spec: EnvSpec, placement: Placement | None = None, *, policy_draws: bool = True) -> EnvHost:
    """By default the env is embedded, wherever that plays as its server would.

    Take tasks from the host's `spec`, in which a split has been counted.

    Pass `policy_draws=False` if nothing else in this process uses the global random generators. An env that
    seeds them can then stay embedded.
    """
    host = choose_host(spec, placement, policy_draws=policy_draws)
    try:
        host.count_split()
    except BaseException:
        host.close()
        raise
    return host


def choose_host(spec: EnvSpec, placement: Placement | None, *, policy_draws: bool = True) -> EnvHost:
    """Starts no server."""
    check_placement(spec, placement)
    if spec.url:
        return UrlHost(spec)
    if placement != "server" and not spec.image:
        has_no_module = bool(spec.gym) and not spec.gym_module  # so only this process may know it
        try:
            return EmbeddedHost(spec, shares_generators=policy_draws and not has_no_module)
        except NotEmbeddable as reason:
            if placement == "embedded" and not isinstance(reason, Inexact):
                raise UsageError(f"{spec.name} cannot be embedded: {reason}") from None
            if not spec.requirements:
                say_it_is_served(spec, reason)
    check_gym_id(spec)
    return ServerHost(spec)


def check_before_ray(spec: EnvSpec) -> None:
    """Finds what would otherwise be said only once a cluster is up, and by each of its actors."""
    check_gym_id(spec)
    if spec.url:
        UrlHost(spec).check_access()


def with_counted_split(spec: EnvSpec) -> EnvSpec:
    """For a process that hands out tasks and hosts no env. It starts the env if there is a split to count."""
    if not spec.has_uncounted_split:
        return spec
    with open_host(spec, "server") as host:
        return host.spec


def check_gym_id(spec: EnvSpec) -> None:
    """Before a process is started for it, which could only say so in a traceback."""
    if spec.gym:
        from rollmark.envs.hosts.gym_app.values import make_gym

        make_gym(spec.gym, spec.kwargs).close()


def check_placement(spec: EnvSpec, placement: str | None) -> None:
    if placement not in (None, *get_args(Placement)):
        raise UsageError(f"the placement is embedded or server, not {placement!r}")
    if placement == "embedded" and spec.image:
        raise UsageError(f"{spec.name} cannot be embedded: it runs in a container")
    if placement == "embedded" and (spec.url or spec.requirements):
        reason = "it is at a URL" if spec.url else "its requirements need an interpreter of their own"
        raise UsageError(f"{spec.name} cannot be embedded: {reason}")
