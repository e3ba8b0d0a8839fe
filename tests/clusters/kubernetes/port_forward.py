"""Stands in for `kubectl port-forward`, which needs a kubelet. Usage: ROUTES_FILE KUBECTL_ARGUMENT…"""

import json
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def serve(here, there):
    with socket.create_server(("127.0.0.1", here)) as server:
        while True:
            near, far = server.accept()[0], socket.create_connection(("127.0.0.1", there))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends).start()


if __name__ == "__main__":
    pod, *pairs = sys.argv[-3:]
    routes = json.loads(Path(sys.argv[1]).read_text())[pod]
    for here, there in (pair.split(":") for pair in pairs):
        threading.Thread(target=serve, args=(int(here), routes[there])).start()
