import email
import json
import os
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from rollmark.clusters.aws import config as aws_config
from rollmark.clusters.aws.backend import AwsBackend
from rollmark.errors import UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import TEMPLATES, request, template_request
from tests.clusters.programs import write_program

GUARD = Path(aws_config.__file__).with_name("guard.sh")


@pytest.fixture(autouse=True)
def region(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")


def head_of(**aws):
    config = AwsBackend().render(request(head=NodeGroup("head", 2, instance_type="m5.large", aws=aws)))
    return config["available_node_types"]["head"]["node_config"]


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_each_template_is_a_safe_config_once_ray_has_added_its_defaults(template):
    wanted = template_request(template)
    wanted = replace(wanted, software=replace(wanted.software, env_vars={"HF_TOKEN": "hf-not-for-logs"}))

    config = prepare_config(AwsBackend().render(wanted))

    validate_config(config)
    text = json.dumps(config)
    for unwanted in ("ray stop", "0.0.0.0", "ray-wheels/latest", "hf-not-for-logs", wanted.token):
        assert unwanted not in text
    assert config["provider"]["cache_stopped_nodes"] is False
    assert config["docker"]["image"].endswith("-gpu" if wanted.shape.maximum.gpus else "-cpu")
    counts = [
        (one["min_workers"] + (name == config["head_node_type"]), one["resources"])
        for name, one in config["available_node_types"].items()
    ]
    totals = [
        sum(count * resources.get(name, 1) for count, resources in counts) for name in ("", "CPU", "GPU")
    ]
    assert totals == list(wanted.shape.minimum)


@pytest.mark.parametrize("privileged", [False, True])
def test_a_container_is_privileged_only_on_request(privileged):
    config = AwsBackend().render(request(software=Software(privileged=privileged)))
    assert ("--privileged" in config["docker"]["run_options"]) == privileged


@pytest.mark.parametrize(("python_exits", "installs"), [(0, False), (1, True)])
def test_a_machine_image_gets_python3_venv_only_if_it_lacks_it(tmp_path, python_exits, installs):
    programs = {"python3": f"exit {python_exits}", "dpkg": "", "id": "echo 0", "apt-get": 'echo "$@"'}
    for name, script in programs.items():
        write_program(tmp_path / name, script)
    config = AwsBackend().render(request(software=Software(base_image="ami-12345678")))

    command = ["/bin/bash", "-c", config["initialization_commands"][-1]]
    said = subprocess.check_output(command, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, text=True)

    assert said.endswith("install python3-venv\n") == installs


@pytest.mark.parametrize("written", ["203.0.113.7/8", "my-laptop", "2001:db8::1", ","])
def test_a_doubtful_address_for_port_22_is_refused(monkeypatch, written):
    monkeypatch.setenv("ROLLMARK_AWS_SSH_FROM", written)

    with pytest.raises(UsageError, match="ROLLMARK_AWS_SSH_FROM: ssh_from"):
        AwsBackend().render(request())


def test_access_is_not_narrowed_for_one_group_of_workers():
    worker = NodeGroup("far", 2, instance_type="m5.large", backends={"aws": {"ssh_from": "203.0.113.7"}})

    with pytest.raises(UsageError, match=r"far: put `backends\.aws` at the template's top level"):
        AwsBackend().render(request(worker))


def test_a_template_cannot_make_a_node_or_its_disks_outlive_the_cluster():
    node = head_of(
        InstanceInitiatedShutdownBehavior="stop",
        BlockDeviceMappings=[{"DeviceName": "/dev/sdb", "Ebs": {"DeleteOnTermination": False}}],
        TagSpecifications=[{"ResourceType": "volume", "Tags": [{"Key": "rollmark-expires-at", "Value": 0}]}],
    )

    assert node["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert node["BlockDeviceMappings"][0]["Ebs"]["DeleteOnTermination"] is True
    instance, volume = (
        {tag["Key"]: tag["Value"] for tag in one["Tags"]} for one in node["TagSpecifications"]
    )
    assert instance == volume
    assert int(volume["rollmark-expires-at"]) > time.time()


def test_the_templates_user_data_runs_beside_the_guard():
    theirs = "#cloud-config\npackages: [größe]\n"

    parts = email.message_from_string(head_of(UserData=theirs)["UserData"]).get_payload()

    guard, kept = (part.get_payload(decode=True).decode() for part in parts)
    assert GUARD.read_text() in guard
    assert kept == theirs
    subprocess.run(["bash", "-n"], input=guard, text=True, check=True)


def test_a_groups_name_cannot_become_part_of_a_command():
    groups = [NodeGroup(name, 2, instance_type="m5.large") for name in ("gpu_2.x", "big one; true", "head")]

    names = AwsBackend().render(request(*groups))["available_node_types"]

    assert list(names) == ["head", "gpu_2.x", "big-one-true", "head-3"]


def test_an_ami_as_base_image_means_no_container():
    config = AwsBackend().render(request(software=Software(base_image="ami-0123")))

    assert "docker" not in config
    assert config["available_node_types"]["head"]["node_config"]["ImageId"] == "ami-0123"


@pytest.mark.parametrize(
    ("head", "problem"),
    [
        (NodeGroup("head", 2), "needs an instance_type"),
        (NodeGroup("head", 2, 0.5, instance_type="m5.large"), "whole resources, not 0.5 of GPU"),
        (NodeGroup("head", 2, instance_type="m5.large", aws={"TagSpecifications": {"a": 1}}), "RunInstances"),
    ],
)
def test_what_can_never_start_is_refused(head, problem):
    with pytest.raises(UsageError, match=problem):
        AwsBackend().render(request(head=head))


@pytest.mark.parametrize(
    ("seconds_left", "head", "ends"),
    [(600, None, False), (-1, None, True), (-1, "up", False), (-1, "down", True)],
)
def test_the_guard_powers_off_past_the_deadline_unless_the_head_answers(tmp_path, seconds_left, head, ends):
    write_program(tmp_path / "poweroff", "echo off")
    write_program(tmp_path / "sleep", 'echo >>naps; [ "$(wc -l <naps)" -lt 8 ] || kill $PPID')
    (tmp_path / "expires_at").write_text(str(int(time.time()) + seconds_left))
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if head == "up":
            port.listen(16)
        if head:
            (tmp_path / "head").write_text("{}/{}".format(*port.getsockname()))
        path = {"PATH": f"{tmp_path}:{os.defpath}"}

        done = subprocess.run(["bash", GUARD, tmp_path], env=path, capture_output=True, text=True)

    assert done.stdout == ("off\n" if ends else "")
