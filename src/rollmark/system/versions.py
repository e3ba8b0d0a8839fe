"""Which version of a package an import would run. Its metadata alone can be that of files that are gone."""

import base64
import hashlib
import importlib
import importlib.util
import json
from importlib import metadata
from pathlib import Path

UNKNOWN = "unknown"
_OTHER_NAMES = {"openenv": ["openenv-core"]}  # which install the same files, and pip lets them


def version_in_use(package: str) -> tuple[str | None, str | None]:
    """Its version, or None if it is not installed; and a note, if that is not the one that pip lists."""
    importlib.invalidate_caches()
    names = [package, *_OTHER_NAMES.get(package, [])]
    installed = [one for name in names for one in metadata.distributions(name=name)]
    if not installed:
        return None, None
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin):
        return UNKNOWN, f"{package} is listed as installed, but its files are gone; install it again"
    folder = Path(spec.origin).parent
    owners = [one for one in installed if Path(str(one.locate_file(package))) == folder]
    if len(owners) > 1:
        owners = [one for one in owners if _is_intact(one, package)]
    elif not owners:
        owners = list(filter(_is_editable, installed))
    if not owners:
        return UNKNOWN, f"the files in {folder} are not those of any one installed version of {package}"
    used = owners[0]
    if used.name != package and installed[0].name == package:
        return used.version, (
            f"{used.name} {used.version} ran in place of {package} {installed[0].version}. Uninstall both, "
            f"install {package} again, and put {used.name} in the `requirements` of an env that needs it"
        )
    return used.version, None


def as_here(requirement: str) -> str:
    """The requirement at the version installed here, if that meets it and is one that an index could have."""
    from packaging.requirements import InvalidRequirement, Requirement  # a bare Ray has no need of it
    from packaging.version import Version

    try:
        wanted = Requirement(requirement)
        installed = metadata.distribution(wanted.name)
    except (InvalidRequirement, metadata.PackageNotFoundError):
        return requirement
    version = Version(installed.version)
    is_pinned = any(part.operator in ("==", "===") for part in wanted.specifier)
    is_released = not (version.is_devrelease or installed.read_text("direct_url.json"))
    if wanted.url or is_pinned or not is_released or version not in wanted.specifier:
        return requirement
    # Without a local part such as +cpu, which suits this machine and not a node with GPUs.
    wanted.specifier = type(wanted.specifier)(f"=={version.public}")
    return str(wanted)


def _is_intact(distribution: metadata.Distribution, package: str) -> bool:
    for file in distribution.files or []:
        if file.parts[0] == package and file.suffix == ".py" and file.hash:
            try:
                digest = hashlib.new(file.hash.mode, file.read_binary()).digest()
            except OSError:
                return False
            if base64.urlsafe_b64encode(digest).rstrip(b"=").decode() != file.hash.value:
                return False
    return True


def _is_editable(distribution: metadata.Distribution) -> bool:
    return bool(
        json.loads(distribution.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable")
    )
