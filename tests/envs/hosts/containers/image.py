"""Builds a real image of the quirky env from this machine's Python, with no registry and no engine."""

import hashlib
import io
import json
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import uvicorn

from tests.envs.support import QUIRKY

TAG = "localhost/rollmark-test-quirky:1"
_IMPORTED = (
    "import sys; from rollmark.envs.hosts.app_loader import import_openenv; import_openenv();"
    "import quirks, uvicorn, anyio._backends._asyncio;"
    "uvicorn.Config(quirks.walk).load(); print(*sys.modules)"
)


def write_image(archive):
    """In the format of `docker save`. Its command listens on every address, as those of real envs do."""
    stdlib, site = Path(sysconfig.get_path("stdlib")), Path(uvicorn.__file__).parents[1]
    python = Path(sys.executable).resolve()
    used = subprocess.check_output([sys.executable, "-Bc", _IMPORTED], cwd=QUIRKY, text=True).split()
    names = {name.partition(".")[0] for name in used}
    packages = [
        path for path in site.iterdir() if path.name.partition(".")[0] in names or "-info" in path.suffix
    ]
    binaries = [
        python,
        "/bin/sh",
        *(one for top in (stdlib / "lib-dynload", *packages) for one in top.rglob("*.so")),
    ]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    files = {path: path for path in {"/bin/sh", python, *re.findall(r"(/\S+) \(0x", listing)}}
    files |= {path: path for path in stdlib.iterdir() if not re.match("site-|test$|config-", path.name)}
    files |= {f"/packages/{path.name}": path for path in packages} | {"/app": QUIRKY}
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for inside, path in files.items():
            tar.add(path, str(inside).lstrip("/"), filter=lambda one: None if ".opt-" in one.name else one)
        link = tarfile.TarInfo("bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, str(python)
        tar.addfile(link)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[sysconfig.get_platform().rpartition("-")[2]],
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
        "config": {
            "Env": ["PATH=/bin", "PYTHONPATH=/packages:/app", "COLOUR=the image's"],
            "WorkingDir": "/app",
            "Cmd": ["sh", "-c", "python3 -m uvicorn quirks:walk --host 0.0.0.0 --port 7860"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [TAG], "Layers": ["layer.tar"]}]
    parts = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(archive, "w") as tar:
        for name, data in {**parts, "layer.tar": layer.getvalue()}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return archive
