"""`--on toy`: clusters with no Ray. Each serves as much of Ray's HTTP API as the runner uses.

Jobs run for real, through the real wrapper, so that tests of the runner take a fraction of a second each.
"""

import io
import json
import os
import shutil
import sys
import tempfile
import threading
import zipfile
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from rollmark.clusters.backend import Backend, Capabilities, Cluster, Endpoint
from rollmark.errors import InfraError
from rollmark.system.children import Tethered


class ToyBackend(Backend):
    kind = "toy"
    capabilities = Capabilities(on_this_machine=True, ends_with_runner=True, death_notice_seconds=0)

    def __init__(self):
        self.heads = {}
        self.launched = []
        self.most_at_once = 0
        self.failing_launches = 0

    def render(self, request):
        return {}

    def up(self, request):
        if self.failing_launches:
            self.failing_launches -= 1
            raise InfraError("no capacity")
        self.heads[request.name] = Head(request.shape.head.cpus)
        self.launched.append(request.name)
        self.most_at_once = max(self.most_at_once, len(self.heads))
        return Cluster(request.name, self.kind)

    def connect(self, cluster):
        return nullcontext(Endpoint(f"http://127.0.0.1:{self.heads[cluster.name].server_port}"))

    def keep(self, cluster, seconds):
        return cluster

    def down(self, cluster):
        if head := self.heads.pop(cluster.name, None):
            head.end()

    def find(self):
        return [Cluster(name, self.kind) for name in self.heads]


class Head(ThreadingHTTPServer):
    def __init__(self, cpus):
        super().__init__(("127.0.0.1", 0), Api)
        self.node = {
            "node_id": "n",
            "node_ip": "127.0.0.1",
            "state": "ALIVE",
            "resources_total": {"CPU": cpus},
        }
        self.folder = Path(tempfile.mkdtemp(prefix="toy-"))
        self.jobs = {}
        self.ray_version = metadata.version("ray")
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def unpacked(self, package):
        return self.folder / "runtime_resources" / "working_dir_files" / package.rpartition("/")[2]

    def end(self):
        self.shutdown()
        self.server_close()
        for job in self.jobs.values():
            job.stop(grace=10)
        shutil.rmtree(self.folder)


class Api(BaseHTTPRequestHandler):
    def do_PUT(self):
        try:
            zipfile.ZipFile(io.BytesIO(self.body())).extractall(self.server.unpacked(self.path))
        except OSError as error:
            return self.answer({"error": error.strerror}, 413)
        self.answer({})

    def do_POST(self):
        if self.path.endswith("/stop"):
            self.server.jobs[self.path.split("/")[-2]].terminate()
            return self.answer({})
        job = json.loads(self.body())
        runtime_env = {"working_dir": "none", "env_vars": {}, **job["runtime_env"]}
        (folder := self.server.unpacked(runtime_env["working_dir"])).mkdir(parents=True, exist_ok=True)
        variables = {**os.environ, **runtime_env["env_vars"]}
        variables |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), variables.get("PYTHONPATH")])),
        }
        self.server.jobs[job["submission_id"]] = (
            Tethered(  # as a local cluster's, it ends with a killed runner
                ["sh", "-c", f"exec >{self.server.folder / job['submission_id']}; {job['entrypoint']}"],
                None,
                cwd=folder,
                env=variables,
            )
        )
        self.answer({})

    def do_GET(self):
        url = urlsplit(self.path)
        what = url.path.rpartition("/")[2]
        if what == "version":
            self.answer({"ray_version": self.server.ray_version})
        elif what == "logs":
            self.answer({"logs": (self.server.folder / url.path.split("/")[-2]).read_text()})
        elif url.path.startswith("/api/jobs/"):
            status = {None: "RUNNING", 0: "SUCCEEDED"}.get(code := self.server.jobs[what].poll(), "FAILED")
            self.answer({"status": status, "driver_node_id": "n", "driver_exit_code": code})
        elif what == "file":
            file = self.server.folder / "logs" / parse_qs(url.query)["filename"][0]
            self.answer(file.read_bytes()) if file.exists() else self.answer({}, 404)
        else:
            self.answer({"data": {"result": {"result": [self.server.node] if what == "nodes" else []}}})

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, content, code=200):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass
