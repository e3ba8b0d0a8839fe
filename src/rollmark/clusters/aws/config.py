"""A template and an app config, as a launcher config for AWS. Nothing here calls AWS."""

import copy
import json
import shlex
from email.message import EmailMessage
from pathlib import Path
from typing import Any

from rollmark.clusters.aws.access import MINIMAL_ROLE, aws_options, ssh_rule
from rollmark.clusters.backend import Cluster, ClusterRequest
from rollmark.clusters.install import apt_install, container_image
from rollmark.clusters.launcher.launch import GCS_PORT, ON_NODE, launcher_config, own_name
from rollmark.errors import UsageError
from rollmark.files.home import state_dir
from rollmark.suite.shape import NodeGroup

NAME_TAG, EXPIRY_TAG = "rollmark-cluster", "rollmark-expires-at"
DEFAULT_AMI = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *"  # Amazon's newest of this name
DEFAULT_DISK_GB = 200  # a GPU image and its packages take tens of GB
GUARD_FOLDER = "/var/lib/rollmark"
WORKER_GRACE_SECONDS = 900  # for a worker that starts after the first deadline to hear from its head

_GUARD_SCRIPT = Path(__file__).with_name("guard.sh")
_INSTALL_GUARD = """\
#!/bin/bash
mkdir -p {folder} && cd {folder} || exit
soonest=$(($(date +%s) + {grace}))
[ -s expires_at ] || echo $((soonest > {expires_at} ? soonest : {expires_at})) >expires_at
cat >guard.sh <<'END'
{script}END
cat >/etc/systemd/system/rollmark-guard.service <<'END'
[Service]
ExecStart=/bin/bash {folder}/guard.sh {folder}
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
systemctl enable --now --no-block rollmark-guard.service
"""


def aws_config(request: ClusterRequest, cluster: Cluster) -> dict[str, Any]:
    shape, options = request.shape, aws_options(request.shape)
    narrowed = {"IpPermissions": [ssh_rule(options.ssh_from)]} if options.ssh_from else {}
    provider = {
        "type": "aws",
        "region": cluster.details["region"],
        "cache_stopped_nodes": False,  # terminate; the default only stops
        "security_group": {"GroupName": own_name(request.name), **narrowed},
        **({"availability_zone": ",".join(shape.zones)} if shape.zones else {}),
    }
    config = launcher_config(
        request,
        provider=provider,
        auth={"ssh_user": cluster.details["user"], "ssh_private_key": str(key_file(cluster))},
        nodes=[_node_config(request, group, int(cluster.expires_at or 0)) for group in shape.groups],
    )
    if options.head_role == "minimal":
        head = config["available_node_types"][config["head_node_type"]]["node_config"]
        head.setdefault("IamInstanceProfile", {"Name": MINIMAL_ROLE})
    follow_head = write_guard_file("head", f"$RAY_HEAD_IP/{GCS_PORT}")
    config["initialization_commands"] = [
        f'[ -z "$RAY_HEAD_IP" ] || {{ {follow_head}; }}',
        "cloud-init status --wait >/dev/null 2>&1 || true",  # the template's UserData may install Docker
    ]
    config["head_setup_commands"] = [f"{ON_NODE} setup autoscaler 'python -m pip install --quiet boto3'"]
    if _machine_image(request):  # Ubuntu's own has a Python that cannot make a virtual environment
        add_venv = shlex.quote(apt_install(["python3-venv"]))
        config["initialization_commands"].append(f"python3 -c 'import ensurepip' || bash -ec {add_venv}")
    else:
        config["docker"] = {
            "image": container_image(shape, request.software),
            "container_name": "rollmark",
            "run_options": ["--ulimit nofile=65536:65536"],
        }
        if request.software.privileged:
            config["docker"]["run_options"].append("--privileged")
    return config


def key_file(cluster: Cluster) -> Path:
    return state_dir().absolute() / "aws" / cluster.details["region"] / own_name(cluster.name) / "key"


def write_guard_file(name: str, text: object) -> str:
    draft = f"{GUARD_FOLDER}/{name}.new"
    return (
        f"sudo mkdir -p {GUARD_FOLDER} && echo {text} | sudo tee {draft} >/dev/null"
        f" && sudo mv {draft} {GUARD_FOLDER}/{name}"
    )


def tags_of(name: str, expires_at: float) -> list[dict[str, str]]:
    return [{"Key": NAME_TAG, "Value": name}, {"Key": EXPIRY_TAG, "Value": str(int(expires_at))}]


def _machine_image(request: ClusterRequest) -> str | None:
    image = request.software.base_image or ""
    return image if image.startswith("ami-") else None


def _node_config(request: ClusterRequest, group: NodeGroup, expires_at: int) -> dict[str, Any]:
    if not group.instance_type:
        raise UsageError(f"{request.shape.template}: {group.name} needs an instance_type to run on AWS")
    node = copy.deepcopy(group.aws)
    if subnet := node.pop("SubnetId", None):  # the launcher would put another in its place
        node["SubnetIds"] = [subnet]
    if image := _machine_image(request):
        node.setdefault("ImageId", image)
    if group.spot:
        node.setdefault("InstanceMarketOptions", {"MarketType": "spot"})
    grace = 0 if group is request.shape.head else WORKER_GRACE_SECONDS
    guard = _INSTALL_GUARD.format(
        folder=GUARD_FOLDER, grace=grace, expires_at=expires_at, script=_GUARD_SCRIPT.read_text()
    )
    try:
        for disk in node.get("BlockDeviceMappings", []):
            disk.get("Ebs", {})["DeleteOnTermination"] = True
        tags = _with_tags(node.get("TagSpecifications", []), tags_of(request.name, expires_at))
        user_data = _user_data(guard, node.get("UserData"))
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{request.shape.template}: {group.name}: BlockDeviceMappings, TagSpecifications and UserData"
            " must be written as EC2's RunInstances takes them"
        ) from None
    return {
        **node,
        "InstanceType": group.instance_type,
        "KeyName": own_name(request.name),
        "TagSpecifications": tags,
        "UserData": user_data,
        "InstanceInitiatedShutdownBehavior": "terminate",
        "DisableApiTermination": False,
    }


def _with_tags(given: list[dict[str, Any]], ours: list[dict[str, str]]) -> list[dict[str, Any]]:
    by_type: dict[str, dict[str, Any]] = {"instance": {}, "volume": {}}
    for specification in [*given, *({"ResourceType": kind, "Tags": ours} for kind in by_type)]:
        tags = by_type.setdefault(specification["ResourceType"], {})
        tags.update({tag["Key"]: tag.get("Value") for tag in specification["Tags"]})
    return [
        {
            "ResourceType": kind,
            "Tags": [{"Key": key, "Value": _tag_text(value)} for key, value in tags.items()],
        }
        for kind, tags in by_type.items()
    ]


def _tag_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _user_data(guard: str, theirs: str | None) -> str:
    """cloud-init takes several scripts as one MIME message, and knows each by its first line."""
    if not theirs:
        return guard
    message = EmailMessage()
    for script in (guard, theirs):
        message.add_attachment(script.encode(), "text", "plain")
    return message.as_string()
