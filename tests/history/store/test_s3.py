"""S3's answers to a conditional write, which neither moto nor MinIO gives on demand."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rollmark.errors import InfraError
from rollmark.history.store import s3

CODES = {409: "ConditionalRequestConflict", 412: "PreconditionFailed", 500: "InternalError"}


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status = server.answers.pop(0) if self.headers["If-None-Match"] == "*" else 400
            self.answer(status, f"<Error><Code>{CODES[status]}</Code></Error>" if status in CODES else "")

        def do_GET(self):
            self.answer(200, server.stored)

        def answer(self, status, text):
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(text)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(s3, "CONFLICT_PAUSES", (0, 0))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answers", "stored", "error"),
    [
        ([409, 409, 200], "", None),
        ([409, 412], "theirs", FileExistsError),
        ([409, 409, 409], "", InfraError),
        ([500, 409, 412], "ours", None),  # the first try went through after all
        ([500, 412], "theirs", FileExistsError),
    ],
)
def test_a_conflict_is_tried_again_and_only_our_own_write_counts(server, answers, stored, error):
    server.answers, server.stored = list(answers), stored

    try:
        raised = s3.S3Blobs("bucket", "").put("records/a.json", b"ours", overwrite=False)
    except (FileExistsError, InfraError) as problem:
        raised = type(problem)

    assert (raised, server.answers) == (error, [])
