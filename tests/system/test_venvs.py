import pytest

from rollmark.errors import InfraError, UsageError
from rollmark.system import venvs


def steps(folder, script):
    return [["sh", "-c", 'mkdir -p "$0/bin" && : > "$0/bin/python"', folder], ["sh", "-c", script]]


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        ("echo no such version >&2; exit 1", UsageError, "it cannot be installed:\nno such version"),
        ("echo NewConnectionError >&2; exit 1", InfraError, "NewConnectionError"),
        ("exec sleep 600", InfraError, "took over 2 s"),
    ],
)
def test_only_a_whole_one_is_used_again(tmp_path, monkeypatch, script, kind, message):
    monkeypatch.setattr(venvs, "INSTALL_TIMEOUT", 2)
    folder = tmp_path / "venv"
    with pytest.raises(kind, match=message):
        venvs.build_once(folder, "it", steps(folder, script), UsageError)
    for _ in range(2):
        python = venvs.build_once(folder, "it", steps(folder, f"echo built >> {tmp_path}/log"), UsageError)
    assert python.exists()
    assert (tmp_path / "log").read_text() == "built\n"
