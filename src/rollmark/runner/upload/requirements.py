"""Which of a test's Python packages a cluster still lacks."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from itertools import chain

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rollmark.system.versions import as_here

_FOR_THE_RUNNER = ("boto3", "plotly")  # they launch clusters and draw the dashboard
_SIGN_OF_TORCH = re.compile(rb"torch|rllib|learn|experiments|policy|transformers", re.IGNORECASE)


def job_requirements(
    command: str, package: bytes, named: Sequence[str], installed: Mapping[str, str]
) -> list[str]:
    """What the job needs and the cluster lacks, at the runner's versions. A package that it names wins."""
    unneeded = {*_FOR_THE_RUNNER, *map(_name_of, named)}
    if "torch" not in installed and not _may_use_torch(" ".join([command, *named]), package):
        unneeded.add("torch")
    own = [line for line in own_requirements() if _name_of(line) not in unneeded]
    return list(dict.fromkeys(map(as_here, missing_requirements([*own, *named], installed))))


def _may_use_torch(command: str, package: bytes) -> bool:
    """It is gigabytes, so a job goes without if neither its command nor its code gives any sign of it."""
    with zipfile.ZipFile(io.BytesIO(package)) as folder:
        code = (folder.read(name) for name in folder.namelist() if name.endswith((".py", ".sh", "Makefile")))
        return any(map(_SIGN_OF_TORCH.search, chain([command.encode(errors="replace")], code)))


def _name_of(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])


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
