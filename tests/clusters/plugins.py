"""Installs back ends as a third party's package does: through a real entry point."""

import os
import sys
from contextlib import contextmanager

import pytest

from rollmark.clusters import installed, targets
from tests.support import REPOSITORY


@contextmanager
def plugin(folder, package="acme-rollmark", **backends):
    """`backends` maps names to "module:Class". The commands that a test runs see them too."""
    info = folder / f"{package.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = [f"[{installed.GROUP}]", *(f"{name} = {value}" for name, value in backends.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    paths = filter(None, [str(folder), str(REPOSITORY), os.environ.get("PYTHONPATH")])
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", [str(folder), *sys.path])
            patch.setenv("PYTHONPATH", os.pathsep.join(paths))
            _forget_backends()
            yield
    finally:
        _forget_backends()


def _forget_backends():
    installed.backend_names.cache_clear()
    targets.backend_of.cache_clear()
