"""Small wheels that real pip can install with no index."""

import base64
import hashlib
import shlex
import subprocess
import sys
import zipfile

from tests.clusters.programs import write_program


def write_wheel(folder, name, version, files, requires=(), extras=()):
    info = f"{name.replace('-', '_')}-{version}"
    about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in requires)]
    about += [f"Provides-Extra: {one}" for one in extras]
    files = files | {
        f"{info}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *about]),
        f"{info}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel := folder / f"{info}-py3-none-any.whl", "w") as archive:
        rows = [f"{info}.dist-info/RECORD,,"]
        for path, text in files.items():
            archive.writestr(path, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            rows.append(f"{path},sha256={digest},{len(text)}")
        archive.writestr(f"{info}.dist-info/RECORD", "\n".join(rows))
    return wheel


def write_openenv_wheels(folder):
    """As the real two do, they hold the same paths, and each has one of its own."""
    return [
        write_wheel(
            folder, name, version, {"openenv/__init__.py": f"RUNS = {version!r}", f"openenv/{own}.py": ""}
        )
        for name, version, own in [("openenv", "0.10.0", "new"), ("openenv-core", "0.3.0", "old")]
    ]


def empty_venv(folder, wheels):
    """Returns its bin/, whose `pip` looks only in `wheels`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    settings = f"PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_FIND_LINKS='{wheels}' PIP_NO_CACHE_DIR=1"
    pip = shlex.join([sys.executable, "-m", "pip", "--python", f"{folder}/bin/python"])
    write_program(folder / "bin/pip", f'{settings} exec {pip} --disable-pip-version-check "$@"')
    return folder / "bin"
