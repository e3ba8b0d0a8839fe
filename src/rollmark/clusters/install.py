"""What a new node runs before Ray starts: Ray itself, then the app config's packages and commands."""

import importlib.metadata
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rollmark.errors import UsageError
from rollmark.suite.shape import ClusterShape, Software
from rollmark.system.supported import OLDEST_PYTHON
from rollmark.system.versions import as_here

RAY = "ray[client,default]"  # a job that needs RLlib or Tune brings their dependencies
_VERSION = r"\d+\.\d+\.\d+(?:(?:a|b|rc)\d+)?(?:\.post\d+)?(?:\.dev\d+)?(?:\+[a-z\d]+(?:[._][a-z\d]+)*)?"
_PIP_INSTALL = ["python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
_APT_INSTALL = """\
if [ "$(dpkg -s {names} 2>/dev/null | grep -c 'ok installed$')" != {count} ]; then
  [ "$(id -u)" = 0 ] && as_root=env || as_root='sudo -n env'
  $as_root apt-get -qq update
  $as_root DEBIAN_FRONTEND=noninteractive apt-get -qqy -o DPkg::Lock::Timeout=300 install {names}
fi"""


@dataclass(frozen=True)
class RayBuild:
    version: str
    wheel_url: str | None = None
    wheel_file: Path | None = None


def ray_build(software: Software) -> RayBuild:
    """The Ray under test; by default the one on this machine, since Ray Client needs the two to match."""
    wanted = software.ray_version or importlib.metadata.version("ray")
    if re.fullmatch(_VERSION, wanted):
        return RayBuild(wanted)
    address = urlsplit(wanted)
    wheel = re.fullmatch(rf"ray-({_VERSION})-.+\.whl", unquote(Path(address.path).name))
    if not wheel:
        raise UsageError(f"ray_version must be a version such as 2.61.0, or a Ray wheel, not {wanted!r}")
    if address.scheme in ("http", "https"):
        return RayBuild(wheel[1], wheel_url=wanted)
    file = Path(unquote(address.path) if address.scheme else wanted).expanduser()
    if not file.is_file():
        raise UsageError(f"{file}: no such Ray wheel")
    return RayBuild(wheel[1], wheel_file=file.resolve())


def container_image(shape: ClusterShape, software: Software) -> str:
    if software.base_image:
        return software.base_image
    version = ray_build(software).version
    major, minor = _python_of(software)
    hardware = "gpu" if shape.maximum.gpus else "cpu"
    return f"rayproject/ray:{'nightly' if 'dev' in version else version}-py{major}{minor}-{hardware}"


def _python_of(software: Software) -> tuple[int, int]:
    if not software.python:
        return sys.version_info[:2]
    found = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", software.python)
    if not found or (version := (int(found[1]), int(found[2]))) < OLDEST_PYTHON:
        oldest = "{}.{}".format(*OLDEST_PYTHON)
        raise UsageError(f"python is {software.python!r}, but a node needs a version from {oldest} on")
    return version


def setup_commands(software: Software, uploads: str = ".") -> list[str]:
    """Each is for a `bash -e` of its own. `uploads` is the node's folder that holds a wheel file."""
    commands = []
    if software.debian_packages:
        commands.append(apt_install(software.debian_packages))
    if software.conda_packages:
        commands.append(shlex.join(["conda", "install", "--yes", "--quiet", *software.conda_packages]))
    build = ray_build(software)
    if wheel := f"{uploads}/{build.wheel_file.name}" if build.wheel_file else build.wheel_url:
        # Forced, because a build under test often has the version of the one that it replaces.
        commands.append(shlex.join([*_PIP_INSTALL, "--no-deps", "--force-reinstall", wheel]))
    packages = []
    for line in software.pip_packages:
        if line.startswith("-"):  # an option of pip's
            packages += line.split()
        elif not comes_with_job(line):
            packages.append(as_here(line))
    commands.append(shlex.join([*_PIP_INSTALL, f"{RAY}=={build.version}", *packages]))
    return [*commands, *software.post_build_cmds]


def apt_install(packages: Iterable[str]) -> str:
    names = dict.fromkeys(packages)
    return _APT_INSTALL.format(names=shlex.join(names), count=len(names))


def comes_with_job(pip_package: str) -> bool:
    """Whether it is a relative path, and so is in the working folder, which no node has yet."""
    return bool(re.fullmatch(r"\.|(?![-/~$])[^:@]*(/[^:@]*|\.whl)", pip_package))
