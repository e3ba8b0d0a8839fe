"""Ray's real launcher against moto. The only `ssh` and `rsync` on PATH are stand-ins that connect nowhere."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import boto3
import pytest

from rollmark.clusters.aws.backend import AwsBackend
from rollmark.errors import InfraError, UsageError
from rollmark.files.home import state_dir
from rollmark.suite.shape import NodeGroup
from tests.clusters.aws.ec2 import REGION, moto_server, use_stand_ins
from tests.clusters.builders import request
from tests.support import rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.integration

# What the head's autoscaler does with the config that was uploaded to it.
ADD_WORKERS = """
import json, sys
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
config = json.load(open(sys.argv[1]))
node = config["available_node_types"]["gpu"]["node_config"]
provider = AWSNodeProvider(config["provider"], config["cluster_name"])
for _ in range(2):
    provider.create_node(node, {"ray-node-type": "worker"}, 1)
"""


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with moto_server(tmp_path_factory.mktemp("moto")) as url:
        yield url


@pytest.fixture
def aws(moto, tmp_path, monkeypatch):
    use_stand_ins(moto, tmp_path, monkeypatch)
    ec2 = boto3.client("ec2", REGION)
    before = remains(ec2)
    yield SimpleNamespace(ec2=ec2, seen=tmp_path)
    assert remains(ec2) == before
    assert not [path for path in state_dir().rglob("*") if path.is_file()]


def instances(ec2):
    reservations = ec2.describe_instances()["Reservations"]
    return [one for made in reservations for one in made["Instances"] if one["State"]["Name"] != "terminated"]


def remains(ec2):
    return {
        *(instance["InstanceId"] for instance in instances(ec2)),
        *(key["KeyName"] for key in ec2.describe_key_pairs()["KeyPairs"]),
        *(group["GroupName"] for group in ec2.describe_security_groups()["SecurityGroups"]),
        *(volume["VolumeId"] for volume in ec2.describe_volumes()["Volumes"] if volume["Size"] >= 200),
    }


def tags(resource):
    return {tag["Key"]: tag["Value"] for tag in resource["Tags"]}


def test_launch_tags_extension_and_teardown(aws):
    team = {"TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": 7}]}]}
    wanted = request(NodeGroup("gpu", 4, 1, 2, 2, "g4dn.xlarge", spot=True, aws=team), name="trial")
    backend = AwsBackend()

    cluster = backend.up(wanted)
    subprocess.run([sys.executable, "-c", ADD_WORKERS, aws.seen / "head.json"], check=True)

    head, *workers = sorted(instances(aws.ec2), key=lambda instance: tags(instance)["ray-node-type"])
    assert [one["InstanceType"] for one in (head, *workers)] == ["m5.large", "g4dn.xlarge", "g4dn.xlarge"]
    assert [one.get("InstanceLifecycle") for one in (head, *workers)] == [None, "spot", "spot"]
    assert tags(workers[0])["team"] == "7"
    for instance in (head, *workers):
        assert instance["ImageId"] == "ami-00000003"
        assert tags(instance)["rollmark-cluster"] == "trial"
        assert tags(instance)["rollmark-expires-at"] == str(cluster.expires_at)
        assert [disk["Ebs"]["DeleteOnTermination"] for disk in instance["BlockDeviceMappings"]] == [True]
    (group,) = aws.ec2.describe_security_groups(GroupNames=["rollmark-trial"])["SecurityGroups"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in group["IpPermissions"] if rule["IpRanges"]] == [
        (22, 22)
    ]
    with pytest.raises(UsageError, match="already has a cluster named trial"):
        backend.up(wanted)

    kept = backend.keep(cluster, 7200)

    assert [tags(instance)["rollmark-expires-at"] for instance in instances(aws.ec2)] == [
        str(kept.expires_at)
    ] * 3
    commands = (aws.seen / "commands").read_text()
    assert f"echo {kept.expires_at} | sudo tee" in commands
    assert "--dashboard-host=127.0.0.1" in commands
    assert wanted.token not in commands + (aws.seen / "head.json").read_text()
    backend.down(kept)
    backend.down(kept)


@pytest.mark.slow
def test_a_failed_set_up_is_quoted_and_leaves_nothing(aws, monkeypatch):
    monkeypatch.setenv("NODE_FAULT", "setup")

    with pytest.raises(InfraError, match=r"did not start: no such package$"):
        AwsBackend().up(request())


@pytest.mark.slow
def test_a_launch_that_aws_refuses_is_quoted_and_leaves_nothing(aws):
    head = NodeGroup("head", 2, instance_type="m5.large", aws={"IamInstanceProfile": {"Name": "missing"}})

    with pytest.raises(InfraError, match=r"RunInstances.*: Instance profile missing not found$"):
        AwsBackend().up(request(head=head))


@pytest.mark.slow
def test_ctrl_c_during_a_launch_leaves_nothing(aws, monkeypatch):
    monkeypatch.setenv("NODE_FAULT", "hang")
    wanted = request()
    with ThreadPoolExecutor() as pool:
        launch = pool.submit(AwsBackend().up, wanted)
        try:
            wait_until((aws.seen / "commands").exists, 120, "the first ssh")
            assert instances(aws.ec2)
        finally:
            wanted.cancel.set()

    assert isinstance(launch.exception(), KeyboardInterrupt)


@pytest.mark.parametrize(
    ("worker", "problem"),
    [
        ({"instance_type": "m5.huge"}, "us-west-2 has no instance type 'm5.huge'"),
        ({"instance_type": "m5.large", "aws": {"ImageId": "ami-0badbad0"}}, "ami-0badbad0"),
        ({"instance_type": "m5.large", "aws": {"EbsOptimised": True}}, 'Unknown parameter.*"EbsOptimised"'),
    ],
)
def test_a_mistake_in_a_worker_is_found_before_anything_is_made(aws, worker, problem):
    with pytest.raises(UsageError, match=problem):
        AwsBackend().up(request(NodeGroup("worker", 2, **worker)))


def test_missing_credentials_are_named(aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    with pytest.raises(UsageError, match="no AWS credentials were found"):
        AwsBackend().up(request())


@pytest.mark.slow
def test_reap_ends_only_our_expired_clusters_in_any_region(aws):
    def run(ec2, **labels):
        labelled = [
            {"ResourceType": "instance", "Tags": [{"Key": k, "Value": str(v)} for k, v in labels.items()]}
        ]
        made = ec2.run_instances(ImageId="ami-00000001", MinCount=1, MaxCount=1, TagSpecifications=labelled)
        return made["Instances"][0]["InstanceId"]

    elsewhere = boto3.client("ec2", "eu-west-1")
    run(elsewhere, **{"rollmark-cluster": "far", "rollmark-expires-at": 1})
    spared = {
        run(aws.ec2, **{"rollmark-cluster": "fresh", "rollmark-expires-at": int(time.time()) + 3600}),
        run(aws.ec2, **{"ray-cluster-name": "rollmark-old", "rollmark-expires-at": 1}),
    }
    AwsBackend().up(request(name="old", lifetime=1))
    # It has ended itself, and left its key pair and security group.
    aws.ec2.terminate_instances(InstanceIds=list({one["InstanceId"] for one in instances(aws.ec2)} - spared))
    shutil.rmtree(state_dir())

    reaped = rollmark_json("cluster", "reap", "--on", "aws")

    assert sorted(cluster["name"] for cluster in reaped) == ["far", "old"]
    assert not instances(elsewhere)
    assert {instance["InstanceId"] for instance in instances(aws.ec2)} == spared
    assert "fresh" in rollmark("cluster", "list", "--on", "aws").stdout
    aws.ec2.terminate_instances(InstanceIds=list(spared))
