"""Clusters on EC2. Each has a key pair, which is made first and removed last, and so marks its remains."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from rollmark.clusters.aws import access
from rollmark.clusters.aws.account import (
    aws_errors,
    configured_region,
    ec2_clients,
    ec2_in,
    fit_to_account,
    iam_client,
    known_regions,
)
from rollmark.clusters.aws.config import EXPIRY_TAG, NAME_TAG, aws_config, key_file, tags_of, write_guard_file
from rollmark.clusters.backend import Backend, Cluster, ClusterRequest, Endpoint, PartlySearched
from rollmark.clusters.launcher.launch import connect_to_head, launch, own_name
from rollmark.clusters.launcher.login import Login
from rollmark.clusters.programs import require_programs
from rollmark.errors import InfraError, UsageError
from rollmark.system.deadline import Deadline

TERMINATION_PATIENCE = 180  # seconds; what must wait longer costs nothing, and is left for `cluster reap`
_NOT_GONE = ["pending", "running", "shutting-down", "stopping", "stopped"]
_NO_REGION = "AWS needs a region: set AWS_REGION"


class AwsBackend(Backend):
    kind = "aws"

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        return aws_config(request, self._planned(request))

    def up(self, request: ClusterRequest) -> Cluster:
        cluster = self._planned(request)
        config = aws_config(request, cluster)
        with ec2_in(cluster.details["region"]) as ec2:
            fit_to_account(config, ec2)
            require_programs("aws", "ssh", "rsync")
            own_address = access.admit_this_machine(config)
            access.give_head_its_role(config, iam_client(cluster.details["region"]), NAME_TAG)
            private_key = _create_key_pair(cluster, ec2)
        with self.down_on_failure(cluster):
            key = key_file(cluster)
            key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            key.touch(mode=0o600)
            key.write_text(private_key.rstrip() + "\n")
            if own_address:
                request.note(f"on {request.name}, port 22 is open only to this machine, {own_address}")
            with aws_errors():
                access.make_security_group(config, ec2)
            launch(config, request)
            with aws_errors():
                head = _head(cluster, ec2)
        reached_at = "PrivateIpAddress" if config["provider"].get("use_internal_ips") else "PublicIpAddress"
        addresses = {"head_ip": head["PrivateIpAddress"], "ssh_address": head[reached_at]}
        return replace(cluster, details={**cluster.details, **addresses})

    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        return connect_to_head(cluster, _login(cluster))

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        expires_at = int(time.time() + seconds)
        _login(cluster).run(write_guard_file("expires_at", expires_at))
        with ec2_in(cluster.details["region"]) as ec2:
            instance_ids = [instance["InstanceId"] for instance in _instances(ec2, cluster.name)]
            key_ids = [key["KeyPairId"] for key in _key_pairs(ec2, cluster.name)]
            ec2.create_tags(Resources=[*instance_ids, *key_ids], Tags=tags_of(cluster.name, expires_at))
        return replace(cluster, expires_at=expires_at)

    def down(self, cluster: Cluster) -> None:
        with ec2_in(cluster.details["region"]) as ec2:
            keys = _key_pairs(ec2, cluster.name)
            all_gone = _terminate(cluster, ec2) and _delete_security_groups(cluster, ec2)
            for key in keys:
                if all_gone:
                    ec2.delete_key_pair(KeyName=key["KeyName"])
                else:
                    ec2.create_tags(Resources=[key["KeyPairId"]], Tags=tags_of(cluster.name, time.time()))
        for file in ("key", "known_hosts"):
            key_file(cluster).with_name(file).unlink(missing_ok=True)
        with suppress(OSError):
            key_file(cluster).parent.rmdir()

    def find(self) -> list[Cluster]:
        """Looks in every region, since any template may name its own."""
        if not (home_region := configured_region()):
            raise UsageError(_NO_REGION)
        try:
            with ec2_in(home_region) as ec2:
                regions = [region["RegionName"] for region in ec2.describe_regions()["Regions"]]
        except InfraError:  # the others may still answer
            regions = known_regions(home_region)
        problems = []

        def search(ec2: Any) -> list[Cluster]:
            try:
                with aws_errors():
                    return self._find_in(ec2)
            except InfraError as error:
                problems.append(f"{ec2.meta.region_name} was not searched: {error}")
            except UsageError:  # accounts often forbid the regions that they do not use
                if ec2.meta.region_name == home_region:
                    raise
            return []

        with ThreadPoolExecutor(8) as pool:
            clusters = [cluster for found in pool.map(search, ec2_clients(*regions)) for cluster in found]
        if problems:
            raise PartlySearched(clusters, *sorted(problems))
        return clusters

    def _find_in(self, ec2: Any) -> list[Cluster]:
        region = ec2.meta.region_name
        deadlines: dict[str, float] = {}
        # The key pair's tag comes last and wins: a late worker still carries the cluster's first deadline.
        for resource in [*_instances(ec2), *_key_pairs(ec2)]:
            tags = _tags(resource)
            if tags.get(EXPIRY_TAG, "").isdecimal():
                deadlines[tags[NAME_TAG]] = float(tags[EXPIRY_TAG])
        return [Cluster(name, self.kind, at, {"region": region}) for name, at in deadlines.items()]

    def _planned(self, request: ClusterRequest) -> Cluster:
        if not (region := request.shape.region or configured_region()):
            raise UsageError(f"{_NO_REGION}, or `region` in the template")
        details = {"region": region, "user": os.environ.get("ROLLMARK_AWS_USER") or "ubuntu"}
        return Cluster(request.name, self.kind, int(time.time() + request.lifetime), details, request.token)


def _login(cluster: Cluster) -> Login:
    if not (key := key_file(cluster)).exists():
        raise InfraError(f"{cluster.name} has ended, or was launched from another machine")
    known_hosts = str(key.with_name("known_hosts"))
    return Login(cluster.details["ssh_address"], str(key), known_hosts, cluster.details["user"])


def _create_key_pair(cluster: Cluster, ec2: Any) -> str:
    tags = [{"ResourceType": "key-pair", "Tags": tags_of(cluster.name, cluster.expires_at or 0)}]
    try:
        made = ec2.create_key_pair(KeyName=own_name(cluster.name), KeyType="ed25519", TagSpecifications=tags)
    except ec2.exceptions.ClientError as error:
        if error.response["Error"]["Code"] == "InvalidKeyPair.Duplicate":
            raise UsageError(f"{ec2.meta.region_name} already has a cluster named {cluster.name}") from None
        raise
    return str(made["KeyMaterial"])


def _head(cluster: Cluster, ec2: Any) -> dict[str, Any]:
    for instance in _instances(ec2, cluster.name):
        if _tags(instance).get("ray-node-type") == "head" and instance["State"]["Name"] == "running":
            return instance
    raise InfraError(f"the head of {cluster.name} was lost just after it started")


def _terminate(cluster: Cluster, ec2: Any) -> bool:
    """Again and again, since the head replaces workers until it is gone itself."""
    deadline = Deadline(TERMINATION_PATIENCE)
    while instances := _instances(ec2, cluster.name):
        if alive := [one["InstanceId"] for one in instances if one["State"]["Name"] != "shutting-down"]:
            ec2.terminate_instances(InstanceIds=alive)
        elif deadline.passed:
            return False
        time.sleep(0.5 if alive else 5)
    return True


def _delete_security_groups(cluster: Cluster, ec2: Any) -> bool:
    """The launcher makes one unless the template names its own, and never removes it."""
    ours = [
        {"Name": name, "Values": [own_name(cluster.name)]} for name in ("group-name", "tag:ray-cluster-name")
    ]
    try:
        for group in ec2.describe_security_groups(Filters=ours)["SecurityGroups"]:
            ec2.delete_security_group(GroupId=group["GroupId"])
    except ec2.exceptions.ClientError as error:
        if error.response["Error"]["Code"] != "DependencyViolation":
            raise
        return False
    return True


def _instances(ec2: Any, name: str | None = None) -> list[dict[str, Any]]:
    filters = [_named(name), {"Name": "instance-state-name", "Values": _NOT_GONE}]
    pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
    return list(pages.search("Reservations[].Instances[]"))


def _key_pairs(ec2: Any, name: str | None = None) -> list[dict[str, Any]]:
    return list(ec2.describe_key_pairs(Filters=[_named(name)])["KeyPairs"])


def _named(name: str | None) -> dict[str, Any]:
    return {"Name": f"tag:{NAME_TAG}" if name else "tag-key", "Values": [name or NAME_TAG]}


def _tags(resource: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", [])}
