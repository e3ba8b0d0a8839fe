"""Sessions of an env that admits one, and the sockets that an app adds."""

import random
import shutil
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus

from rollmark.serving import own_files
from tests.serving.support import serving
from tests.support import wait_until

SCRIBE = Path(__file__).with_name("scribe_env")


@pytest.mark.integration
def test_sessions_share_no_global_file_or_generator_and_sockets_of_the_apps_own_stream(tmp_path):
    shutil.copytree(SCRIBE, env := tmp_path / "env")
    (tmp_path / "neighbour.txt").write_text("found")
    with serving({"path": str(env), "app": "scribe:app"}, "--sessions", 2) as served:
        with served.client("/spell") as client:
            client.socket.send("abc")
            assert list(client.socket) == ["ready", "a", "b", "c"]
        with pytest.raises(InvalidStatus, match="403"):
            served.client("/nothing")

        with served.client() as first, served.client() as second:
            first.ask("reset", {"seed": 1}), second.ask("reset", {"seed": 2})
            for seed, client in enumerate((first, second), 1):
                seen = client.ask("step", {})["observation"]
                assert (seen["notes"], seen["draw"]) == ([str(seed)] * 4, random.Random(seed).random())
                assert seen["neighbour"] == "found"
        served.process.kill()
        wait_until(lambda: not Path(seen["folder"]).exists(), 30, "the copy to be removed")
    assert not list(env.glob("*.txt"))


def test_what_is_large_or_installed_is_linked_and_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(own_files, "MAX_COPIED_BYTES", 10)
    monkeypatch.setattr(own_files, "MAX_ENTRIES", 2)
    files = {"code/a.py": "", "code/weights": "x" * 11, "venv/pyvenv.cfg": "", ".git/HEAD": ""}
    files |= {f"rows/{number}": "" for number in range(3)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    copy = own_files.copy_in_place(tmp_path, tmp_path / "scratch" / "1")

    assert {name: (copy / name).read_text() for name in files} == files
    assert [name for name in files if not (copy / name).samefile(tmp_path / name)] == ["code/a.py"]
