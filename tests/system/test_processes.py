import subprocess
import sys

import psutil

SUPERVISOR = """
import subprocess
from rollmark.system.processes import adopt_orphans, end_descendants, reap_children

def start(script):
    process = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, text=True)
    return process, process.stdout.readline().strip()

adopt_orphans()
_, orphan = start("trap '' TERM; setsid sleep 600 & echo $!")
polite, _ = start("echo; exec sleep 600")
spared, _ = start("echo; exec sleep 600")
end_descendants(grace=0.2, spare=[spared.pid])
ended = reap_children()
end_descendants()
print(orphan, ended[int(orphan)], ended[polite.pid], reap_children()[spared.pid])
"""


def test_descendants_are_asked_then_killed_however_they_detached():
    orphan, *codes = map(int, subprocess.check_output([sys.executable, "-c", SUPERVISOR], timeout=60).split())
    assert codes == [-9, -15, -9]
    assert not psutil.pid_exists(orphan)
