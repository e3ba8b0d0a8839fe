import subprocess
import sys

import pytest

from rollmark.clusters import registry, targets
from rollmark.clusters.backend import Cluster
from rollmark.clusters.installed import backend_names
from rollmark.errors import UsageError
from tests.clusters.plugins import plugin
from tests.support import rollmark

OURS = ("aws", "kubernetes", "local", "slurm", "ssh")
LOCAL = "rollmark.clusters.local.backend:LocalBackend"


def test_our_back_ends_are_entry_points_and_only_the_one_asked_for_is_imported():
    assert backend_names() == OURS
    program = (
        "import sys; from rollmark.clusters.targets import resolve_target; resolve_target('ssh');"
        "print(*(name for name in sys.modules if name.endswith('.backend') and 'clusters' in name))"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert imported == ["rollmark.clusters.backend", "rollmark.clusters.ssh.backend"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import acme_sdk", "No module named 'acme_sdk'"),
        ("raise SystemExit('no licence')", "no licence"),
        ("", "has no attribute 'Acme'"),
        ("class Acme: kind = 'acme'", "must be a rollmark.clusters.backend.Backend"),
        ("from rollmark.clusters.backend import Backend as Acme", "abstract method"),
        ("from rollmark.clusters.ssh.backend import SshBackend as Acme", "whose `kind` is 'acme'"),
    ],
)
def test_a_broken_back_end_names_its_package_and_spares_the_others(tmp_path, source, cause):
    (tmp_path / f"{tmp_path.name}.py").write_text(source)
    with plugin(tmp_path, acme=f"{tmp_path.name}:Acme"):
        with pytest.raises(UsageError, match=f"'acme' of acme-rollmark .* cannot be loaded: .*{cause}"):
            targets.resolve_target("acme")
        assert [targets.resolve_target(name).backend.kind for name in OURS] == list(OURS)


@pytest.mark.parametrize("name", ["aws", "existing"])
def test_a_name_that_two_packages_claim_goes_to_neither(tmp_path, name):
    with plugin(tmp_path, **{name: LOCAL}):
        with pytest.raises(UsageError, match=rf"'{name}' is claimed by acme-rollmark \(.*\) and rollmark \("):
            targets.resolve_target(name)
        assert targets.resolve_target("local").backend.kind == "local"
        assert targets.resolve_target("http://127.0.0.1:9").backend.kind == "existing"


def test_help_and_errors_list_what_is_installed(tmp_path):
    with plugin(tmp_path, acme="not_importable:Acme"):
        assert "acme, aws, kubernetes" in rollmark("run", "--help", env={"COLUMNS": "200"}).stdout
        with pytest.raises(UsageError, match="use acme, aws, kubernetes, local, slurm, ssh"):
            targets.resolve_target("gcp")
        with pytest.raises(UsageError, match="did you mean 'acme'"):
            targets.resolve_target("acm")
        with pytest.raises(UsageError, match="use one of acme, aws, kubernetes, local, slurm, ssh"):
            targets.backend_of("existing")


def test_a_remembered_cluster_is_a_target(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLMARK_HOME", str(tmp_path))
    maximum = {"nodes": 3, "cpus": 6, "gpus": 0}
    cluster = Cluster("standing", "local", None, {"folder": "/f"}, "t", nodes=2, maximum=maximum)
    registry.remember(cluster)
    assert targets.resolve_target("standing").cluster == cluster
