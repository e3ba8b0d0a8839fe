from rollmark.clusters import programs
from rollmark.clusters.kubernetes.kubectl import Kubectl
from tests.clusters.programs import write_program


def test_a_server_that_times_out_once_is_asked_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "RETRY_SECONDS", (0,))
    busy = "echo 'Error from server: etcdserver: request timed out' >&2; exit 1"
    once = f"[ -e {tmp_path}/asked ] || {{ : >{tmp_path}/asked; {busy}; }}"
    write_program(tmp_path / "kubectl", f"""{once}; echo '{{"items": [{{}}]}}'""")

    assert Kubectl().get("pods", "a=b") == [{}]
