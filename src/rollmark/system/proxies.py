"""Keeps traffic between our own processes away from the user's HTTP proxy."""

from collections.abc import Mapping


def unproxied(variables: Mapping[str, str], *hosts: str) -> dict[str, str]:
    """The variables that add `hosts` to those which are reached directly."""
    direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), *hosts]))
    return {"no_proxy": direct, "NO_PROXY": direct}
