"""Reads how much this process holds.

It asks the allocators. `tracemalloc` would make an env that creates many objects twenty times slower.
"""

import ctypes
import gc
import os
import re
import sys
import tempfile
from contextlib import suppress
from typing import NamedTuple

import psutil

from rollmark.system.processes import descendants


class Memory(NamedTuple):
    heap: float  # bytes that Python and C code have allocated in this process
    resident: float  # bytes, with those of its descendants, such as a server
    handles: float = 0  # threads and open files, also with its descendants'


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _fields_ = [
        (name, ctypes.c_uint)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


_mallinfo = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo", ctypes.CDLL(None)))


def held_memory() -> Memory:
    gc.collect()
    large = _mallinfo()
    heap = large.uordblks + large.hblkhd + _bytes_in_small_objects()
    resident = handles = 0
    for pid in (os.getpid(), *descendants()):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            resident += process.memory_info().rss
            handles += process.num_threads() + process.num_fds()
    return Memory(heap, resident, handles)


def _bytes_in_small_objects() -> int:
    """Python gives this only as text on stderr. With PYTHONMALLOC=malloc there are none."""
    with tempfile.TemporaryFile() as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        found = re.search(rb"# bytes in allocated blocks *= *([\d,]+)", file.read())
    return int(found[1].replace(b",", b"")) if found else 0
