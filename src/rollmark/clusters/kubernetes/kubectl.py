"""Calls to Kubernetes. kubectl makes them, so every way of logging in works."""

import json
import os
import re
from dataclasses import asdict, dataclass
from functools import partial

from rollmark.clusters.kubernetes.manifests import Manifest
from rollmark.clusters.programs import ask, require_programs, retry_while_busy
from rollmark.errors import InfraError, UsageError

KUBECTL_TIMEOUT = 120
NO_KUBERAY = re.compile("no matches for kind|have a resource type|find the requested resource|unknown field")
_OURS_TO_FIX = re.compile(
    "AlreadyExists|BadRequest|Forbidden|NotFound|Unauthorized|credentials|is invalid|x509"
)
_BUSY = re.compile(
    "time(d )?out|deadline exceeded|did not answer|TooManyRequests|ServiceUnavailable|connection reset", re.I
)


@dataclass(frozen=True)
class Kubectl:
    """Holds on to one context, since the user may switch to another while a cluster is up."""

    context: str = ""
    namespace: str = ""

    @classmethod
    def from_environment(cls) -> "Kubectl":
        require_programs("kubernetes", "kubectl")
        config = json.loads(cls().run("config", "view", "--output=json"))
        context = config.get("current-context") or ""
        if not context and "KUBERNETES_SERVICE_HOST" not in os.environ:  # a pod needs none
            raise UsageError("--on kubernetes needs a current context for kubectl; see KUBECONFIG")
        settings = {entry["name"]: entry["context"] for entry in config.get("contexts") or []}
        usual = settings.get(context, {}).get("namespace", "default" if context else "")
        return cls(context, os.environ.get("ROLLMARK_KUBE_NAMESPACE") or usual)

    def command(self, *arguments: str) -> list[str]:
        flags = [f"--{name}={value}" for name, value in asdict(self).items() if value]
        return ["kubectl", *flags, *arguments]

    def run(self, *arguments: str, stdin: str = "") -> str:
        """Asks a busy server again. A creation is not repeated, since it may have arrived."""
        call = partial(self._call, *arguments, stdin=stdin)
        return call() if arguments[0] == "create" else retry_while_busy(call, _BUSY)

    def _call(self, *arguments: str, stdin: str) -> str:
        # In a pod, this flag would make kubectl pass over the service account.
        patience = ["--request-timeout=15s"] if self.context else []
        done = ask("Kubernetes", self.command(*patience, *arguments), stdin, KUBECTL_TIMEOUT)
        if done.returncode == 0:
            return done.stdout
        said = [line for line in done.stderr.splitlines() if line and not re.match(r"[EIW]\d{4} ", line)]
        reason = " ".join(said)[:1000]
        if NO_KUBERAY.search(reason):
            raise UsageError(f"KubeRay 1.6 or later must be installed in the Kubernetes cluster: {reason}")
        is_usage = _OURS_TO_FIX.search(reason) or arguments[0] == "config"
        raise (UsageError if is_usage else InfraError)(f"Kubernetes: {reason}")

    def create(self, manifest: Manifest) -> Manifest:
        created = self.run("create", "--filename=-", "--output=json", stdin=json.dumps(manifest))
        return dict(json.loads(created))

    def get(self, kind: str, selector: str, by: str = "selector") -> list[Manifest]:
        return list(json.loads(self.run("get", kind, f"--{by}={selector}", "--output=json"))["items"])
