"""Which of a test's Python packages a cluster still lacks."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


def own_requirements() -> list[str]:
    """Rollmark's, with what Ray's extras bring. Ray itself is the cluster's to choose."""
    wanted = []
    for requirement in _requirements_of("rollmark", ""):
        extras = sorted(requirement.extras)
        rays = [one for extra in extras for one in _requirements_of("ray", extra)]
        wanted += rays if requirement.name == "ray" else [requirement]
    return list(dict.fromkeys(map(str, wanted)))


def missing_requirements(wanted: Iterable[str], installed: Mapping[str, str]) -> list[str]:
    """A URL or a path always counts as missing, since a version cannot vouch for it."""
    versions = {canonicalize_name(name): version for name, version in installed.items()}
    missing = []
    for line in wanted:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            missing.append(line)
            continue
        version = versions.get(canonicalize_name(requirement.name))
        met = version and not requirement.url and requirement.specifier.contains(version, prereleases=True)
        if not met and requirement.name != "ray":
            missing.append(line)
    return missing


def _requirements_of(distribution: str, extra: str) -> Iterator[Requirement]:
    for requirement in map(Requirement, metadata.requires(distribution) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            requirement.marker = None
            yield requirement
