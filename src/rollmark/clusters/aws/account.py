"""Calls to EC2 that come before a launch, and how their failures are told."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.validate import validate_parameters

from rollmark.clusters.aws.config import DEFAULT_AMI, DEFAULT_DISK_GB
from rollmark.errors import InfraError, UsageError

_BAD_CREDENTIALS = ("AuthFailure", "ExpiredToken", "InvalidClientTokenId", "RequestExpired", "SignatureDoes")
_OURS_TO_FIX = ("AccessDenied", "Invalid", "MissingParameter", "OptInRequired", "UnauthorizedOperation")


def configured_region() -> str | None:
    with aws_errors():
        return os.environ.get("AWS_REGION") or boto3.Session().region_name


def ec2_clients(*regions: str) -> list[Any]:
    """From a new session: threads can share clients, but not a session."""
    session = boto3.Session()
    patience = Config(connect_timeout=10, read_timeout=60, retries={"mode": "standard", "max_attempts": 2})
    return [session.client("ec2", region, config=patience) for region in regions]


def iam_client(region: str) -> Any:
    return boto3.Session().client("iam", region)


def known_regions(home_region: str) -> list[str]:
    """Without asking AWS, so with those that the account has not enabled."""
    with aws_errors():
        session = boto3.Session()
        others = session.get_available_regions("ec2", session.get_partition_for_region(home_region))
    return list(dict.fromkeys([home_region, *others]))


@contextmanager
def ec2_in(region: str) -> Iterator[Any]:
    with aws_errors():
        yield ec2_clients(region)[0]


@contextmanager
def aws_errors() -> Iterator[None]:
    """Turns boto3's exceptions into ours."""
    try:
        yield
    except exceptions.NoCredentialsError:
        raise UsageError(
            "no AWS credentials were found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise InfraError(f"AWS does not answer: {error}") from None
    except exceptions.BotoCoreError as error:
        raise UsageError(f"AWS: {error}") from None
    except exceptions.ClientError as error:
        code = str(error.response.get("Error", {}).get("Code"))
        if code.startswith(_BAD_CREDENTIALS):
            raise UsageError(f"AWS refused the credentials ({code})") from None
        raise (UsageError if code.startswith(_OURS_TO_FIX) else InfraError)(f"AWS: {error}") from None


def fit_to_account(config: dict[str, Any], ec2: Any) -> None:
    """Checks what only AWS can tell, and fills in the image, its disks and how the head is reached."""
    nodes = [node_type["node_config"] for node_type in config["available_node_types"].values()]
    _check_instance_types(sorted({node["InstanceType"] for node in nodes}), ec2)
    images = {wanted: _image(wanted, ec2) for wanted in {node.get("ImageId") for node in nodes}}
    for node in nodes:
        image = images[node.get("ImageId")]
        node.update(ImageId=image["ImageId"], BlockDeviceMappings=_disks(node, image))
        _check_arguments(node, ec2)
    if subnet_ids := [subnet for node in nodes for subnet in node.get("SubnetIds", [])]:
        subnets = ec2.describe_subnets(SubnetIds=sorted(set(subnet_ids)))["Subnets"]
        config["provider"]["use_internal_ips"] = not all(subnet["MapPublicIpOnLaunch"] for subnet in subnets)


def _check_instance_types(wanted: list[str], ec2: Any) -> None:
    offers = ec2.describe_instance_type_offerings(Filters=[{"Name": "instance-type", "Values": wanted}])
    offered = {offer["InstanceType"] for offer in offers["InstanceTypeOfferings"]}
    if unknown := [name for name in wanted if name not in offered]:
        raise UsageError(*(f"{ec2.meta.region_name} has no instance type {name!r}" for name in unknown))


def _image(image_id: str | None, ec2: Any) -> dict[str, Any]:
    default = {"Owners": ["amazon"], "Filters": [{"Name": "name", "Values": [DEFAULT_AMI]}]}
    images = ec2.describe_images(**({"ImageIds": [image_id]} if image_id else default))["Images"]
    if not images:
        missing = f"{ec2.meta.region_name} has no image {image_id or DEFAULT_AMI!r}"
        raise UsageError(f"{missing}; name one as ImageId under `aws` in the template")
    return dict(max(images, key=lambda image: image["CreationDate"]))


def _disks(node: dict[str, Any], image: dict[str, Any]) -> list[dict[str, Any]]:
    """The template's, and those of the image, which would otherwise decide whether they outlive the node."""
    disks = {}
    for disk in image["BlockDeviceMappings"]:
        if "Ebs" in disk:
            least = DEFAULT_DISK_GB if disk["DeviceName"] == image["RootDeviceName"] else 0
            volume = {"VolumeSize": max(least, disk["Ebs"]["VolumeSize"]), "DeleteOnTermination": True}
            disks[disk["DeviceName"]] = {"DeviceName": disk["DeviceName"], "Ebs": volume}
    disks.update({disk.get("DeviceName"): disk for disk in node.get("BlockDeviceMappings", [])})
    return list(disks.values())


def _check_arguments(node: dict[str, Any], ec2: Any) -> None:
    """A mistake in a worker's arguments would otherwise show only as a node that never comes."""
    arguments = {name: value for name, value in node.items() if name != "SubnetIds"}  # the launcher's own
    expected = ec2.meta.service_model.operation_model("RunInstances").input_shape
    validate_parameters({**arguments, "MinCount": 1, "MaxCount": 1}, expected)
