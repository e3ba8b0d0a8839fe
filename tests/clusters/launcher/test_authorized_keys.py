from concurrent.futures import ThreadPoolExecutor

import pytest

from rollmark.clusters.launcher.authorized_keys import add_authorized_key, remove_authorized_key


@pytest.mark.parametrize("theirs", [None, b"ssh-ed25519 AAAA me", b"# caf\xe9\r\n\nssh-ed25519 AAAA me\n"])
def test_hosts_that_share_a_home_leave_the_file_as_they_found_it(theirs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path, lines = tmp_path / ".ssh/authorized_keys", [f"ssh-ed25519 K{number}" for number in range(12)]
    if theirs:
        path.parent.mkdir()
        (tmp_path / "kept").write_bytes(theirs)
        path.symlink_to(tmp_path / "kept")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_authorized_key, lines))
        assert set(lines) <= set(path.read_text("latin-1").splitlines())
        list(pool.map(remove_authorized_key, lines))

    assert (path.is_symlink() and path.read_bytes() == theirs) if theirs else not path.exists()
