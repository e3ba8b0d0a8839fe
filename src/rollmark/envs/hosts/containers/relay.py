"""Runs inside a container that has no network: `python -c SOURCE '{"PORT": DESCRIPTOR}' COMMAND…`.

It becomes the command, and leaves a process that joins each inherited listening socket to a port in there.
The interpreter is the image's, so this uses only the standard library.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress


def _accept(listener: socket.socket, port: int) -> None:
    while True:
        threading.Thread(target=_join, args=(listener.accept()[0], port), daemon=True).start()


def _join(outside: socket.socket, port: int) -> None:
    with outside, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as inside:
        for end in (outside, inside):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(inside, outside), daemon=True)
        replies.start()
        _copy(outside, inside)
        replies.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _main(descriptors: dict[str, int], command: list[str]) -> None:
    listeners = {int(port): socket.socket(fileno=descriptor) for port, descriptor in descriptors.items()}
    if os.fork() == 0:
        for port, listener in listeners.items():
            threading.Thread(target=_accept, args=(listener, port)).start()
        threading.Event().wait()
    for listener in listeners.values():
        listener.close()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]), sys.argv[2:])
