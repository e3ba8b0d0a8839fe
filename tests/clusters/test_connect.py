import pytest

from rollmark.clusters.connect import ATTACH_VARIABLE, connected


class Asked(Exception):
    pass


class Backend:
    def up(self, request):
        raise Asked


def test_a_job_that_has_no_address_gets_a_private_cluster(monkeypatch):
    """Left to itself, Ray would start one on every interface, and ask for cloud metadata."""
    monkeypatch.setenv(ATTACH_VARIABLE, "1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was left to start its own cluster"))
    with pytest.raises(Asked), connected(Backend()):
        pass
