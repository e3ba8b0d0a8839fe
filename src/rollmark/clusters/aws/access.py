"""Who may log in to the instances, and what the head may do in the account.

Left to itself, Ray's launcher opens port 22 to everyone and gives the head all of EC2 and S3.
"""

import hashlib
import ipaddress
import json
import time
from contextlib import suppress
from typing import Annotated, Any, Literal

import httpx
from pydantic import BeforeValidator, Field

from rollmark.clusters.options import options_of
from rollmark.errors import UsageError
from rollmark.files.models import FileModel
from rollmark.suite.shape import ClusterShape

MINIMAL_ROLE = "rollmark-head"  # and its instance profile
ADDRESS_URL = "https://checkip.amazonaws.com"  # answers with the caller's IPv4 address
IAM_DELAY = 15  # seconds until EC2 knows a new profile, as in Ray's launcher


def _networks(written: object) -> list[str]:
    listed = written if isinstance(written, list) else str(written).replace(",", " ").split()
    try:
        # Not lenient about host bits: 203.0.113.7/8 would let in far more than it seems to.
        return list(dict.fromkeys(str(ipaddress.IPv4Network(str(one))) for one in listed))
    except ValueError as error:
        raise ValueError(f"{error}; write IPv4 addresses or networks, such as 203.0.113.0/24") from None


class AwsOptions(FileModel):
    ssh_from: Annotated[list[str], Field(min_length=1), BeforeValidator(_networks)] | None = None
    head_role: Literal["full", "minimal"] = "minimal"


def aws_options(shape: ClusterShape) -> AwsOptions:
    if in_groups := [one.name for one in shape.workers if not _inherits(one.backends, shape.head.backends)]:
        raise UsageError(f"{shape.template}: {in_groups[0]}: put `backends.aws` at the template's top level")
    return options_of(AwsOptions, "aws", shape, shape.head)


def ssh_rule(networks: list[str]) -> dict[str, Any]:
    ranges = [{"CidrIp": network} for network in networks]
    return {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": ranges}


def admit_this_machine(config: dict[str, Any]) -> str | None:
    """Opens port 22 to this machine alone, unless the user has said who may log in. Returns its address."""
    group = config["provider"]["security_group"]
    if "IpPermissions" in group or not _without_groups(config):
        return None
    advice = "Set ROLLMARK_AWS_SSH_FROM to the addresses or networks that may reach port 22"
    if config["provider"].get("use_internal_ips"):
        raise UsageError(f"the subnets are private, so this machine's address in them is not known. {advice}")
    try:
        # Past any HTTP proxy, as ssh goes.
        answer = httpx.get(ADDRESS_URL, trust_env=False, timeout=10).raise_for_status()
        address = str(ipaddress.IPv4Address(answer.text.strip()))
    except (httpx.HTTPError, ValueError) as error:
        raise UsageError(f"{ADDRESS_URL} did not tell this machine's address. {advice}") from error
    group["IpPermissions"] = [ssh_rule([f"{address}/32"])]
    return address


def make_security_group(config: dict[str, Any], ec2: Any) -> None:
    """In place of the launcher's, and named and tagged alike, so that teardown finds it."""
    wanted, nodes = config["provider"]["security_group"], _without_groups(config)
    if not nodes:
        return
    theirs = sorted({group for node in _nodes(config) for group in node.get("SecurityGroupIds", [])})
    tags = [{"Key": "ray-cluster-name", "Value": config["cluster_name"]}]
    group = ec2.create_security_group(
        GroupName=wanted["GroupName"],
        Description="The nodes of a Rollmark cluster",
        VpcId=_vpc(config, theirs, ec2),
        TagSpecifications=[{"ResourceType": "security-group", "Tags": tags}],
    )["GroupId"]
    ec2.get_waiter("security_group_exists").wait(GroupIds=[group])
    among_nodes = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": one} for one in (group, *theirs)]}
    ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[among_nodes, *wanted["IpPermissions"]])
    for node in nodes:
        node["SecurityGroupIds"] = [group]


def minimal_policy(partition: str, tag: str, worker_roles: list[str]) -> dict[str, Any]:
    """What the head's autoscaler calls: it launches instances with our tag, and changes no others."""
    instances = f"arn:{partition}:ec2:*:*:instance/*"
    looks = [f"ec2:Describe{what}" for what in ("Images", "Instances", "InstanceTypes")]
    statements: list[dict[str, Any]] = [
        {"Action": looks, "Resource": "*"},
        {"Action": ["ec2:RunInstances"], "NotResource": instances},  # its image, subnet, disks and so on
        {
            "Action": ["ec2:RunInstances"],
            "Resource": instances,
            "Condition": {"Null": {f"aws:RequestTag/{tag}": "false"}},
        },
        {
            "Action": ["ec2:CreateTags"],
            "Resource": "*",
            "Condition": {"StringEquals": {"ec2:CreateAction": "RunInstances"}},
        },
        {
            "Action": ["ec2:CreateTags", "ec2:TerminateInstances"],
            "Resource": instances,
            "Condition": {"Null": {f"aws:ResourceTag/{tag}": "false"}},
        },
        {
            "Action": ["iam:CreateServiceLinkedRole"],  # an account's first spot instance needs it
            "Resource": "*",
            "Condition": {"StringEquals": {"iam:AWSServiceName": "spot.amazonaws.com"}},
        },
    ]
    if worker_roles:
        only_to_instances = {"StringLike": {"iam:PassedToService": "ec2.amazonaws.com*"}}  # China adds .cn
        statements.append(
            {"Action": ["iam:PassRole"], "Resource": worker_roles, "Condition": only_to_instances}
        )
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **one} for one in statements]}


def give_head_its_role(config: dict[str, Any], iam: Any, tag: str) -> None:
    """A head whose workers have roles gets a role apart, so that no other head can pass theirs on."""
    head = config["available_node_types"][config["head_node_type"]]["node_config"]
    if head.get("IamInstanceProfile") != {"Name": MINIMAL_ROLE}:
        return
    worker_roles = sorted({role for node in _nodes(config) if node is not head for role in _roles(node, iam)})
    name = MINIMAL_ROLE
    if worker_roles:
        name += "-" + hashlib.sha256(" ".join(worker_roles).encode()).hexdigest()[:12]
    _make_role(iam, name, minimal_policy(iam.meta.partition, tag, worker_roles))
    head["IamInstanceProfile"] = {"Name": name}


def _roles(node: dict[str, Any], iam: Any) -> list[str]:
    if not (profile := node.get("IamInstanceProfile")):
        return []
    name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
    try:
        roles = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]
    except iam.exceptions.NoSuchEntityException as error:
        raise UsageError(f"the account has no instance profile {name!r}, which a worker names") from error
    return [role["Arn"] for role in roles]


def _make_role(iam: Any, name: str, policy: dict[str, Any]) -> None:
    """Once in an account. One that is there is used as it is, so an administrator may make or widen it."""
    with suppress(iam.exceptions.NoSuchEntityException):
        if iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
            return
    by_ec2 = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
    trust = json.dumps({"Version": "2012-10-17", "Statement": [by_ec2]})
    # Another launch may be taking the same steps.
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)
    iam.put_role_policy(RoleName=name, PolicyName="autoscaler", PolicyDocument=json.dumps(policy))
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_instance_profile(InstanceProfileName=name)
    with suppress(iam.exceptions.LimitExceededException):  # a profile holds one role
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    time.sleep(IAM_DELAY)


def _inherits(worker: dict[str, Any], head: dict[str, Any]) -> bool:
    return worker.get("aws") in (None, head.get("aws"))


def _nodes(config: dict[str, Any]) -> list[dict[str, Any]]:
    return [node_type["node_config"] for node_type in config["available_node_types"].values()]


def _without_groups(config: dict[str, Any]) -> list[dict[str, Any]]:
    return [node for node in _nodes(config) if not node.keys() & {"SecurityGroupIds", "NetworkInterfaces"}]


def _vpc(config: dict[str, Any], groups: list[str], ec2: Any) -> str:
    """The one that the launcher would choose."""
    if groups:
        return str(ec2.describe_security_groups(GroupIds=groups)["SecurityGroups"][0]["VpcId"])
    if named := [subnet for node in _nodes(config) for subnet in node.get("SubnetIds", [])]:
        return str(ec2.describe_subnets(SubnetIds=named[-1:])["Subnets"][0]["VpcId"])
    subnets = ec2.get_paginator("describe_subnets").paginate().search("Subnets[]")
    public = [one for one in subnets if one["State"] == "available" and one["MapPublicIpOnLaunch"]]
    public.sort(key=lambda subnet: subnet["AvailabilityZone"], reverse=True)
    if zones := config["provider"].get("availability_zone"):
        public = [one for zone in zones.split(",") for one in public if one["AvailabilityZone"] == zone]
    if not public:
        raise UsageError(
            f"{ec2.meta.region_name} has no public subnet to use; give SubnetIds in the template"
        )
    return str(public[0]["VpcId"])
