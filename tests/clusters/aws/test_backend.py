"""Ray's real launcher against moto. The only `ssh` and `rsync` on PATH are stand-ins that connect nowhere."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import boto3
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from typer.testing import CliRunner

from rollmark.cli.commands.cluster import cluster_app
from rollmark.clusters.aws import access
from rollmark.clusters.aws.backend import AwsBackend
from rollmark.clusters.aws.config import tags_of
from rollmark.errors import InfraError, UsageError
from rollmark.files.home import state_dir
from rollmark.suite.shape import NodeGroup
from tests.clusters.aws.ec2 import REGION, add_profile, moto_server, use_stand_ins
from tests.clusters.builders import request
from tests.support import rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.integration

# What the head's autoscaler does with the config that was uploaded to it.
ADD_WORKERS = """
import json, sys
from botocore.client import BaseClient
call = BaseClient._make_api_call
BaseClient._make_api_call = lambda client, name, given: print("CALL", name) or call(client, name, given)
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
config = json.load(open(sys.argv[1]))
node = config["available_node_types"]["gpu"]["node_config"]
provider = AWSNodeProvider(config["provider"], config["cluster_name"])
for _ in range(2):
    provider.create_node(node, {"ray-node-type": "worker"}, 1)
if sys.argv[2:]:
    AWSNodeProvider.fillout_available_node_types_resources(config)
    first, _ = provider.non_terminated_nodes({"ray-node-type": "worker"})
    provider.set_node_tags(first, {"ray-node-status": "up-to-date"})
    provider.terminate_nodes([first])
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


@pytest.fixture
def address_service(aws, monkeypatch):
    """On loopback. It gives its `answer` to whoever asks."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor() as pool:
        server.answer = 200, "198.51.100.9\n"
        monkeypatch.setattr(access, "ADDRESS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("ROLLMARK_AWS_SSH_FROM")
        pool.submit(server.serve_forever, 0.01)
        yield server
        server.shutdown()


def let_in(group):
    return {
        (rule.get("ToPort"), one["CidrIp"]) for rule in group["IpPermissions"] for one in rule["IpRanges"]
    }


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


def test_launch_tags_extension_and_teardown(aws, address_service):
    team = {"TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": 7}]}]}
    gpu, notes = NodeGroup("gpu", 4, 1, 2, 2, "g4dn.xlarge", spot=True, aws=team), []
    wanted = request(gpu, name="trial", note=notes.append)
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
    assert let_in(group) == {(22, "198.51.100.9/32")}
    assert notes == ["on trial, port 22 is open only to this machine, 198.51.100.9"]
    assert head["IamInstanceProfile"]["Arn"].endswith("/rollmark-head")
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


@pytest.mark.parametrize("answer", [(503, "198.51.100.9"), (200, "<h1>Sign in</h1>"), (200, "0.0.0.0/0")])
def test_without_this_machines_address_nothing_is_made(address_service, answer):
    address_service.answer = answer

    with pytest.raises(UsageError, match="Set ROLLMARK_AWS_SSH_FROM"):
        AwsBackend().up(request())


def test_the_public_address_is_not_taken_for_the_one_in_a_private_subnet(aws, address_service):
    vpc = aws.ec2.describe_vpcs()["Vpcs"][0]["VpcId"]
    subnet = aws.ec2.create_subnet(VpcId=vpc, CidrBlock="172.31.250.0/24")["Subnet"]["SubnetId"]
    head = NodeGroup("head", 2, instance_type="m5.large", aws={"SubnetIds": [subnet]})

    with pytest.raises(UsageError, match=r"the subnets are private.*ROLLMARK_AWS_SSH_FROM"):
        AwsBackend().up(request(head=head))


@pytest.mark.slow
def test_port_22_and_the_heads_role_allow_only_what_is_needed(aws, monkeypatch):
    monkeypatch.setenv("ROLLMARK_AWS_SSH_FROM", "203.0.113.7, 198.51.100.0/24")
    monkeypatch.setattr(access, "IAM_DELAY", 0)
    backend, notes, iam = AwsBackend(), [], boto3.client("iam", REGION)

    reader = add_profile(iam, "reader")
    gpu = NodeGroup("gpu", 4, 1, 2, 2, "g4dn.xlarge", aws={"IamInstanceProfile": {"Name": "reader"}})

    cluster = backend.up(request(gpu, note=notes.append))
    autoscaler = [sys.executable, "-c", ADD_WORKERS, aws.seen / "head.json", "and all the rest"]
    output = subprocess.run(autoscaler, check=True, stdout=subprocess.PIPE, text=True).stdout

    head, worker = sorted(instances(aws.ec2), key=lambda instance: tags(instance)["ray-node-type"])
    (group,) = aws.ec2.describe_security_groups(GroupNames=[cluster.name])["SecurityGroups"]
    assert [[g["GroupId"] for g in one["SecurityGroups"]] for one in (head, worker)] == [
        [group["GroupId"]]
    ] * 2
    assert let_in(group) == {(22, "203.0.113.7/32"), (22, "198.51.100.0/24")}
    assert [pair["GroupId"] for rule in group["IpPermissions"] for pair in rule["UserIdGroupPairs"]] == [
        group["GroupId"]
    ]
    role = head["IamInstanceProfile"]["Arn"].rpartition("/")[2]
    assert role.startswith("rollmark-head-")
    assert worker["IamInstanceProfile"]["Arn"].endswith("/reader")
    assert not iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]
    policy = iam.get_role_policy(RoleName=role, PolicyName="autoscaler")["PolicyDocument"]
    assert [one["Resource"] for one in policy["Statement"] if "iam:PassRole" in one["Action"]] == [[reader]]
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    called = {f"ec2:{line.split()[1]}" for line in output.splitlines() if line.startswith("CALL")}
    assert "ec2:TerminateInstances" in called <= allowed
    assert notes == []
    backend.down(cluster)


@pytest.mark.parametrize("throttled", ["ap-south-1", REGION])
def test_a_throttled_region_neither_stops_reap_nor_passes_for_clean(aws, monkeypatch, throttled):
    elsewhere, call = boto3.client("ec2", "eu-west-1"), BaseClient._make_api_call
    expired = [{"ResourceType": "key-pair", "Tags": tags_of("far", 1)}]
    elsewhere.create_key_pair(KeyName="rollmark-far", TagSpecifications=expired)
    regions = [REGION, "ap-south-1", "eu-west-1"]

    def answer(client, operation, arguments):
        if client.meta.region_name == throttled:
            raise ClientError({"Error": {"Code": "RequestLimitExceeded"}}, operation)
        if operation == "DescribeRegions":
            return {"Regions": [{"RegionName": name} for name in regions]}
        return call(client, operation, arguments)

    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", answer)
        patch.setattr(boto3.Session, "get_available_regions", lambda *_: regions)
        reaped = CliRunner().invoke(cluster_app, ["reap", "--on", "aws", "--json"])
        listed = CliRunner().invoke(cluster_app, ["list", "--on", "aws"])

    assert [cluster["name"] for cluster in json.loads(reaped.stdout)] == ["far"]
    assert not elsewhere.describe_key_pairs()["KeyPairs"]
    assert listed.stdout == ""
    for done in (reaped, listed):
        assert isinstance(done.exception, InfraError)
        assert str(done.exception).startswith(f"{throttled} was not searched: ")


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
        (
            {"instance_type": "m5.large", "aws": {"IamInstanceProfile": {"Name": "gone"}}},
            "no instance profile",
        ),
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
