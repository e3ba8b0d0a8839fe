"""Process 1 of a bubblewrap sandbox: starts each command that the host sends.

Nothing inside can signal process 1, and everything inside dies with it. It ends when the host hangs up.
"""

import json
import os
import signal
import socket

# Descriptor 3 gets the command's process group, then its exit code.
REPORTING_SHELL = 'echo $$ >&3; (cd -- "$1" && exec bash -c "$2") 3>&-; echo $? >&3'


def become_command(request_file: int, streams: list[int]) -> None:
    with open(request_file) as file:
        request = json.load(file)
    os.setsid()
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
    os.closerange(len(streams), 256)
    os.execve(
        "/bin/sh", ["sh", "-c", REPORTING_SHELL, "sh", request["cwd"], request["command"]], request["env"]
    )


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps orphans
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    host = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(host, 1, 5)[1]:
        if os.fork() == 0:
            try:
                become_command(descriptors[0], descriptors[1:])
            finally:
                os._exit(127)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
