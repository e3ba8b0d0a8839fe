"""Gives one thread a working folder of its own, so that an embedded env runs where its server would."""

import ctypes
import os
import sys
from contextlib import suppress

_CLONE_FS = 0x200


def enter_on_this_thread(folder: str) -> None:
    """Only Linux can, and a container may forbid it. The thread then stays in the process's folder."""
    if folder and sys.platform == "linux" and ctypes.CDLL(None).unshare(_CLONE_FS) == 0:
        with suppress(OSError):  # the folder is gone, which the env will notice if it needs it
            os.chdir(folder)
