"""Stand-ins for AWS: moto on loopback, and an `ssh` and `rsync` that connect nowhere."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import boto3
import httpx

from rollmark.clusters.aws.config import DEFAULT_AMI
from tests.clusters.programs import write_program
from tests.support import wait_until

REGION = "us-west-2"
IMAGES = [
    {
        "ami_id": f"ami-0000000{month}",
        "name": DEFAULT_AMI.replace("*", f"20260{month}01"),
        "creation_date": f"2026-0{month}-01T00:00:00.000Z",
        "owner_id": "123412341234",
        "public": True,
        "root_device_name": "/dev/sda1",
    }
    for month in (1, 3, 2)
]
SSH = """
echo "$@" >>"$SEEN/commands"
case "$NODE_FAULT:$*" in
  setup:*" setup "*)
    printf -- '--- rollmark: failed ---\\r\\nno such package\\r\\n--- rollmark: end ---\\r\\n'; exit 1;;
  hang:*) sleep 600;;
  *Config.Env*) echo '["HOME=/home/ray"]';;
  *meminfo*) echo 'MemAvailable: 8000000 kB';;
  *"command -v docker"*) echo /usr/bin/docker;;
esac
"""
RSYNC = """
eval "source=\\${$(($# - 1))}"
case "$*" in *ray_bootstrap_config.yaml) cp "$source" "$SEEN/head.json";; esac
"""


@contextmanager
def moto_server(folder):
    images = folder / "images.json"
    images.write_text(json.dumps(IMAGES))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/moto-api/", trust_env=False)

    variables = {**os.environ, "MOTO_AMIS_PATH": str(images), "MOTO_ENABLE_KEYPAIR_VALIDATION": "1"}
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(answers, 120, "moto")
            # Where this profile is missing, a launch makes it and sleeps for 15 s.
            add_profile(boto3.client("iam", REGION, endpoint_url=url), "rollmark-head")
            yield url
        finally:
            server.kill()


def add_profile(iam, name):
    iam.create_instance_profile(InstanceProfileName=name)
    role = iam.create_role(RoleName=name, AssumeRolePolicyDocument="{}")["Role"]
    iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    return role["Arn"]


def use_stand_ins(moto, folder, monkeypatch):
    write_program(folder / "bin" / "ssh", SSH)
    write_program(folder / "bin" / "rsync", RSYNC)
    for program in ("cp", "sleep"):
        (folder / "bin" / program).symlink_to(shutil.which(program))
    variables = {"PATH": folder / "bin", "SEEN": folder, "AWS_ENDPOINT_URL": moto, "AWS_REGION": REGION}
    variables["ROLLMARK_AWS_SSH_FROM"] = "203.0.113.7"  # or a launch would ask a real service
    for name, value in {**variables, "HOME": folder, "ROLLMARK_HOME": folder / "state"}.items():
        monkeypatch.setenv(name, str(value))
