"""Which of a test's Python packages a cluster still lacks."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rollmark.suite.learning_files import SIGN_OF_TORCH
from rollmark.suite.plan import PlannedTest
from rollmark.system.versions import as_here

_FOR_THE_RUNNER = ("boto3", "plotly")  # they launch clusters and draw the dashboard
_IMPORTS_TORCH = re.compile(rb"\b(import|from) +(torch|ray\.rllib|trl|vllm)\b|\btorchrun\b")


def job_requirements(
    test: PlannedTest, package: bytes, named: Sequence[str], installed: Mapping[str, str]
) -> list[str]:
    """What the job needs and the cluster lacks, at the runner's versions. A package that it names wins."""
    unneeded = {*_FOR_THE_RUNNER, *map(_name_of, named)}
    may_learn = test.needs_learn or _is_in_code(SIGN_OF_TORCH, " ".join([test.command, *named]), package)
    own = [line for line in own_requirements("learn" if may_learn else "") if _name_of(line) not in unneeded]
    return list(dict.fromkeys(map(as_here, missing_requirements([*own, *named], installed))))


def uses_torch(test: PlannedTest, package: bytes, lacking: Sequence[str]) -> bool:
    """Surer than the guess that installs it, since a torch that the test never imports may be any build."""
    named = map(_name_of, [*lacking, *test.software.pip_packages])
    return test.needs_learn or "torch" in named or _is_in_code(_IMPORTS_TORCH, test.command, package)


def _is_in_code(pattern: re.Pattern[bytes], command: str, package: bytes) -> bool:
    if pattern.search(command.encode(errors="replace")):
        return True
    with zipfile.ZipFile(io.BytesIO(package)) as folder:
        code = [name for name in folder.namelist() if name.endswith((".py", ".sh", "Makefile"))]
        return any(pattern.search(folder.read(name)) for name in code)


def _name_of(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])


def own_requirements(extra: str = "") -> list[str]:
    """Rollmark's, with what Ray's extras bring. Ray itself is the cluster's to choose."""
    wanted = []
    for requirement in _requirements_of("rollmark", extra):
        if requirement.name != "ray":
            wanted.append(requirement)
            continue
        for rays_extra in sorted(requirement.extras):
            wanted += _requirements_of("ray", rays_extra)
    # One line a package, or the runner's Gymnasium would be asked for beside the one that RLlib pins.
    merged: dict[str, Requirement] = {}
    for requirement in wanted:
        first = merged.setdefault(canonicalize_name(requirement.name), requirement)
        first.specifier &= requirement.specifier
        first.extras |= requirement.extras
    return list(map(str, merged.values()))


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
