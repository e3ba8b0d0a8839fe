import shutil
import subprocess

import pytest

from tests.clusters.programs import write_program
from tests.support import REPOSITORY


@pytest.mark.parametrize(
    ("refusal", "code", "calls"), [("Could not get lock /var/lib/apt/lists/lock", 0, 4), ("No network", 1, 1)]
)
def test_apt_is_asked_again_only_while_it_is_locked(tmp_path, refusal, code, calls):
    for name in ("bash", "dirname", "env", "id", "sleep", "wc"):
        (tmp_path / name).symlink_to(shutil.which(name))
    write_program(tmp_path / "sudo", 'shift; exec "$@"')
    log = tmp_path / "calls"
    write_program(tmp_path / "apt-get", f'echo >>{log}; [ $(wc -l <{log}) -gt 2 ] || ! echo "E: {refusal}"')
    done = subprocess.run(
        [REPOSITORY / "tests/install_programs.sh", "smoke"],
        env={"PATH": str(tmp_path), "APT_RETRY_SECONDS": "0"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(log.read_text())) == (code, calls), done.stderr
    assert (refusal in done.stderr) == bool(code)
