"""A third party's back end. Its machines are really this one, but the runner is not told so."""

import os
from dataclasses import replace
from pathlib import Path

from rollmark.clusters.backend import Backend, Capabilities
from rollmark.clusters.local.backend import LocalBackend
from rollmark.errors import UsageError


class AcmeBackend(Backend):
    kind = "acme"
    capabilities = Capabilities(scales_down=True, installs_software=False)

    def __init__(self):
        self._machines = LocalBackend()

    def fit(self, shape):
        return self._machines.fit(shape)

    def render(self, request):
        if not (zone := os.environ.get("ACME_ZONE")):
            raise UsageError("--on acme needs ACME_ZONE")
        return {"zone": zone, **self._machines.render(request)}

    def up(self, request):
        cluster = replace(self._machines.up(request), kind=self.kind)
        with self.down_on_failure(cluster):
            _tag(cluster).touch()
            return self.keep(cluster, request.lifetime)

    def connect(self, cluster):
        return self._machines.connect(cluster)

    def keep(self, cluster, seconds):
        return self._machines.keep(cluster, seconds)

    def down(self, cluster):
        self._machines.down(cluster)

    def find(self):
        return [replace(one, kind=self.kind) for one in self._machines.find() if _tag(one).exists()]


def _tag(cluster):
    return Path(cluster.details["folder"], "acme")
