"""A real Kubernetes control plane on loopback, with no node: etcd, the API server and three controllers."""

import base64
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.local.backend import LocalBackend
from rollmark.suite.shape import Software, single_node
from tests.clusters.programs import find_tool, write_program
from tests.support import wait_until

CONTROLLERS = "job-controller,ttl-after-finished-controller,garbage-collector-controller"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def kubectl(*arguments, stdin=None, check=True):
    command = [find_tool("kubectl"), *arguments]
    done = subprocess.run(command, input=stdin and json.dumps(stdin), capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout


def objects(kinds):
    return json.loads(kubectl("get", kinds, "--output=json"))["items"]


def install_crd():
    crd = os.environ.get("KUBERAY_CRD", "")
    if not crd:
        pytest.skip("set KUBERAY_CRD to the path of KubeRay's ray.io_rayclusters.yaml")
    kubectl("apply", "--server-side", "--filename", crd)
    wait_until(lambda: "rayclusters" in kubectl("api-resources", check=False), 60, "the CRD")


def kubeconfig(path, server, token):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(config))
    return path


@contextmanager
def control_plane(folder, monkeypatch):
    """Points kubectl at it, and yields its URL."""
    with ExitStack() as held:
        ports = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)
        ]
    etcd, peer = (f"http://127.0.0.1:{port}" for port in ports[:2])
    server = f"https://127.0.0.1:{ports[2]}"
    token, key = secrets.token_hex(16), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    config = kubeconfig(folder / "kubeconfig", server, token)
    monkeypatch.setenv("KUBECONFIG", str(config))
    monkeypatch.setenv("KUBECACHEDIR", str(folder / "cache"))
    monkeypatch.setenv("PATH", f"{Path(find_tool('kubectl')).parent}{os.pathsep}{os.environ['PATH']}")
    with ExitStack() as running:

        def start(program, **flags):
            arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            log = running.enter_context((folder / f"{program}.log").open("w"))
            process = subprocess.Popen([find_tool(program), *arguments], stdout=log, stderr=log)
            running.callback(running.enter_context(process).kill)

        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=ports[2],
            cert_dir=folder,
            token_auth_file=folder / "tokens.csv",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer=server,
            service_cluster_ip_range="10.0.0.0/24",
            disable_admission_plugins="ServiceAccount",
        )
        wait_until(lambda: kubectl("get", "--raw=/readyz", check=False) == "ok", 120, "the API server")
        install_crd()
        start(
            "kube-controller-manager",
            kubeconfig=config,
            controllers=CONTROLLERS,
            leader_elect="false",
            secure_port=0,
        )
        yield server


def add_pod(ray_cluster, group, status):
    """The API server checks the pod template only now."""
    name, uid = ray_cluster["metadata"]["name"], ray_cluster["metadata"]["uid"]
    kind = "worker" if "groupName" in group else "head"
    metadata = {
        "name": f"{name}-{group.get('groupName', 'head')}",
        "labels": {
            "ray.io/cluster": name,
            "ray.io/node-type": kind,
            **group["template"]["metadata"]["labels"],
        },
        "ownerReferences": [{"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": name, "uid": uid}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": group["template"]["spec"]}
    kubectl("create", "--filename=-", stdin=pod)
    set_status(f"pod/{metadata['name']}", status)
    return metadata["name"]


def set_status(name, status):
    kubectl("patch", name, "--subresource=status", "--type=merge", "--patch", json.dumps({"status": status}))


def path_with_kubelet(folder, verb, script):
    """A PATH whose kubectl runs the script for one verb, which only a kubelet could serve."""
    choose = f'case "$*" in *" {verb} "*) {script};; *) exec {find_tool("kubectl")} "$@";; esac'
    write_program(folder / "bin" / "kubectl", choose)
    return f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def token_of(ray_cluster):
    (secret,) = objects("secrets")
    assert ray_cluster["spec"]["authOptions"] == {"mode": "token", "secretName": secret["metadata"]["name"]}
    return base64.b64decode(secret["data"]["auth_token"]).decode()


@contextmanager
def playing_operator(folder, monkeypatch):
    """Gives each RayCluster a ready head pod, which leads to a local Ray head with the Secret's token."""
    forwarder = f"{sys.executable} {Path(__file__).with_name('port_forward.py')} {folder / 'routes.json'}"
    monkeypatch.setenv("PATH", path_with_kubelet(folder, "port-forward", f'exec {forwarder} "$@"'))
    local, served, closing = LocalBackend(), set(), threading.Event()

    def serve(ray_cluster, heads):
        name = ray_cluster["metadata"]["name"]
        head = local.up(ClusterRequest(single_node(), Software(), 600, token=token_of(ray_cluster)))
        heads.callback(local.down, head)
        ports = {8265: head.details["dashboard_url"], 10001: head.details["client_address"]}
        routes = {port: urlsplit(address).port for port, address in ports.items()}
        (folder / "routes.json").write_text(json.dumps({f"{name}-head": routes}))
        add_pod(ray_cluster, ray_cluster["spec"]["headGroupSpec"], READY)

    def watch():
        with ExitStack() as heads:
            while not closing.wait(0.5):
                for ray_cluster in objects("rayclusters"):
                    if ray_cluster["metadata"]["uid"] not in served:
                        served.add(ray_cluster["metadata"]["uid"])
                        with suppress(AssertionError, ValueError):  # it was deleted meanwhile
                            serve(ray_cluster, heads)

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            closing.set()
        watching.result()
