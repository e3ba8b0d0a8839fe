import subprocess
import sys

PROGRAM = """
import gc, weakref
from rollmark.system.imports import import_large

class Cycle:
    def __init__(self):
        self.me = self

{before}
try:
    print(import_large("{module}").was_collecting, end=" ")
except ZeroDivisionError:
    print("raised", end=" ")
later = weakref.ref(Cycle())
import_large("gc")  # which is imported already
gc.collect()
print(gc.isenabled(), later() is None)
"""


def after_importing(folder, source, before=""):
    (folder / "large.py").write_text(source)
    command = [sys.executable, "-c", PROGRAM.format(module="large", before=before)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.split()


def test_garbage_is_collected_after_the_import_and_not_during_it(tmp_path):
    assert after_importing(tmp_path, "import gc; was_collecting = gc.isenabled()") == [
        "False",
        "True",
        "True",
    ]


def test_a_failed_import_leaves_collection_on(tmp_path):
    assert after_importing(tmp_path, "1 / 0") == ["raised", "True", "True"]


def test_a_program_that_turned_collection_off_keeps_it_off(tmp_path):
    assert after_importing(tmp_path, "was_collecting = None", "gc.disable()") == ["None", "False", "True"]
