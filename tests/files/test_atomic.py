import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollmark.files.atomic import atomic_path, clear_output, replacing, write_atomically


def make_node(path, kind, device):
    try:
        os.mknod(path, kind | 0o666, device)
    except PermissionError:
        pytest.skip("only root may make a device node")
    return path


def test_a_device_stays_a_device(tmp_path):
    null = make_node(tmp_path / "null", stat.S_IFCHR, os.makedev(1, 3))
    (link := tmp_path / "link").symlink_to(null)
    for path in (null, link):
        clear_output(path)
        write_atomically(path, b"report")
    assert null.is_char_device() and link.is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["link", "null"]


def test_a_disk_is_refused_unopened(tmp_path):
    disk = make_node(tmp_path / "disk", stat.S_IFBLK, os.makedev(0, 1))  # no driver has this number
    for write in (clear_output, lambda path: write_atomically(path, b"x")):
        with pytest.raises(OSError, match="it is a disk"):
            write(disk)
    assert disk.is_block_device()


def test_a_pipes_reader_gets_the_whole_file_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        read = threads.submit(pipe.read_bytes)
        clear_output(pipe)
        write_atomically(pipe, b"report" * 50_000)
    assert read.result() == b"report" * 50_000
    assert pipe.is_fifo()


def test_a_link_stays_and_its_file_is_written_with_its_mode(tmp_path):
    (link := tmp_path / "link").symlink_to(file := tmp_path / "reports" / "file")
    write_atomically(link, b"old")
    file.chmod(0o600)
    write_atomically(link, b"new")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o600)
    clear_output(link)
    assert link.is_symlink() and not file.exists()


def test_a_link_in_a_folder_of_our_own_does_not_lead_out(tmp_path):
    (other := tmp_path / "other").write_text("theirs")
    (tmp_path / "index").symlink_to(other)
    with replacing(tmp_path / "index") as draft:
        draft.write_text("ours")
    assert other.read_text() == "theirs"


def test_the_file_behind_a_descriptor_keeps_what_it_holds(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    code = (
        "from rollmark.files.atomic import *; clear_output(p := Path('/dev/fd/1')); write_atomically(p, b'x')"
    )
    with log.open("a") as stdout:
        subprocess.run([sys.executable, "-c", code], stdout=stdout, check=True)
    assert log.read_text() == "earlier\nx"


def test_a_failed_write_changes_nothing(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(KeyError), atomic_path(file) as draft:
        draft.write_text("half")
        raise KeyError
    assert (os.listdir(tmp_path), file.read_text()) == (["file"], "old")
