import subprocess

from tests.runner.disks import namespace
from tests.support import ROLLMARK


def test_a_full_disk_under_stdout_is_told_once(tmp_path):
    with namespace() as disks:
        disks.mount(tmp_path, 4)
        disks.fill(tmp_path)
        with disks.seen(tmp_path / "out").open("w") as out:
            done = subprocess.run([*ROLLMARK, "--version"], stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (3, "error: the disk: No space left on device\n")
