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
