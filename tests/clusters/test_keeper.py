import io
import pickle

from rollmark.clusters import keeper, registry
from rollmark.clusters.backend import Capabilities
from rollmark.errors import InfraError
from rollmark.suite.shape import single_node


def test_the_deadline_is_renewed_also_after_a_failure_until_the_command_ends(toy, monkeypatch, capsys):
    closed, renewals = [], []

    def keep(cluster, seconds):
        renewals.append((seconds, registry.recall(cluster.name) is not None))
        if len(renewals) == 2:
            raise InfraError("no route")
        if len(renewals) > 2 and closed:
            closed[0].set()
        return cluster

    monkeypatch.setattr(toy, "capabilities", Capabilities())
    monkeypatch.setattr(toy, "keep", keep)
    monkeypatch.setattr(keeper, "RENEW_SECONDS", 0.01)
    monkeypatch.setattr(keeper, "_set_when_stdin_closes", closed.append)

    keeper._keep("toy", single_node(), answer := io.BytesIO())

    assert renewals[:3] == [(900, False), (900, True), (900, True)]
    assert "was not renewed: no route" in capsys.readouterr().err
    assert not toy.find() and not registry.recall(pickle.loads(answer.getvalue()).name)
