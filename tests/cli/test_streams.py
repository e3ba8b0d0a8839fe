import subprocess

from rich.table import Table

from rollmark.cli.options import console
from tests.runner.disks import namespace
from tests.support import ROLLMARK


def test_a_full_disk_under_stdout_is_told_once(tmp_path):
    with namespace() as disks:
        disks.mount(tmp_path, 4)
        disks.fill(tmp_path)
        with disks.seen(tmp_path / "out").open("w") as out:
            done = subprocess.run([*ROLLMARK, "--version"], stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (3, "error: the disk: No space left on device\n")


def test_a_piped_table_has_no_spaces_at_the_ends_of_its_lines(capsys):
    table = Table("name", "detail", box=None, pad_edge=False)
    table.add_row("reset", "works")
    table.add_row("step", "471 random steps")
    console().print(table)
    assert capsys.readouterr().out == "name   detail\nreset  works\nstep   471 random steps\n"
