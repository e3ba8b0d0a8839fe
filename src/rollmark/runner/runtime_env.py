"""What a test's processes are given: its folder, its variables and the packages that the cluster lacks."""

import json
import os
from pathlib import Path
from typing import Any

from rollmark.clusters.connect import ATTACH_VARIABLE
from rollmark.clusters.install import comes_with_job
from rollmark.errors import UsageError
from rollmark.metrics import SMOKE_VARIABLE
from rollmark.runner.lease import Lease
from rollmark.runner.node.probe import installed_versions
from rollmark.runner.upload.packages import contents_of
from rollmark.runner.upload.requirements import job_requirements, missing_requirements
from rollmark.suite.plan import PlannedTest
from rollmark.system.secrets import Redactor, redactor
from rollmark.system.supported import RAY_AS_NEWEST
from rollmark.system.versions import as_here

JOB_VARIABLE = "ROLLMARK_JOB"  # marks every driver of a job, so that what they leave can be found
_UPLOADED = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"


def packages_to_install(test: PlannedTest, lease: Lease, package: bytes) -> list[str]:
    if lease.capabilities.on_this_machine:
        return []
    launch_installed = lease.owned and lease.capabilities.installs_software
    named = [line for line in test.software.pip_packages if not launch_installed or comes_with_job(line)]
    return job_requirements(test, package, [*named, *test.job_packages], lease.installed)


def runtime_env_for(
    test: PlannedTest, lease: Lease, package: bytes, job_id: str, lacking: list[str]
) -> tuple[str, dict[str, Any]]:
    """The Python with which to start the job, and Ray's runtime env for it."""
    variables = {**RAY_AS_NEWEST, **test.software.env_vars, ATTACH_VARIABLE: "1", JOB_VARIABLE: job_id}
    variables |= _secrets_in(test)
    if maximum := lease.cluster.maximum:
        variables |= {"ROLLMARK_MAX_CPUS": str(maximum["cpus"]), "ROLLMARK_MAX_GPUS": str(maximum["gpus"])}
    python = lease.python
    runtime_env = {
        **lease.own_code(),
        "working_dir": lease.ask(lambda api: api.upload(package)),
        "env_vars": variables | ({SMOKE_VARIABLE: "1"} if test.smoke else {}),
    }
    if lacking:
        runtime_env["pip"] = [f"{_UPLOADED}/{line}" if comes_with_job(line) else line for line in lacking]
        if any(map(comes_with_job, lacking)):  # or Ray would reuse what another revision's files installed
            runtime_env["pip"].append(f"# {contents_of(package)}")
        runtime_env["config"] = {"setup_timeout_seconds": max(1, int(test.setup_timeout))}
        python = "python"  # Ray puts the new environment first on the PATH
    return python, runtime_env


def _secrets_in(test: PlannedTest) -> dict[str, str]:
    """A template may copy a secret of the runner's to where the node would not know it for one."""
    sent = [test.command, test.prepare or "", *test.software.env_vars.values(), *test.software.pip_packages]
    on_node = Redactor(test.software.env_vars)
    copied = [secret for secret in redactor().found_in("\n".join(sent)) if not on_node.found_in(secret)]
    return {f"ROLLMARK_{number}_SECRET": secret for number, secret in enumerate(copied)}


def package_notes(test: PlannedTest, lease: Lease) -> list[str]:
    if not lease.capabilities.on_this_machine:
        there = lease.installed
        pins = [as_here(name) for name in ("openenv", "torch") if name in there]
        if differing := missing_requirements(pins, there):
            return [f"the cluster has its own versions, and not the runner's {', '.join(differing)}"]
        return []
    packages = test.software.pip_packages
    lacking = missing_requirements(packages, installed_versions()) if packages else []
    return [f"a local run installs nothing; this Python lacks {', '.join(lacking)}"] if lacking else []


def client_environment(lease: Lease, runtime_env: dict[str, Any]) -> dict[str, str]:
    """For a script that runs here and drives the cluster through Ray Client."""
    endpoint = lease.endpoint
    if not endpoint.client_address:
        raise UsageError(f"{lease.cluster.name} offers no Ray Client address, which use_connect needs")
    variables = {name: value for name, value in os.environ.items() if name != SMOKE_VARIABLE}
    variables |= runtime_env["env_vars"]
    paths = [str(Path(__file__).with_name("client_site")), variables.get("PYTHONPATH")]
    return {
        **variables,
        **endpoint.client_variables,
        **({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": endpoint.token} if endpoint.token else {}),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "RAY_ADDRESS": endpoint.client_address,
        "RAY_RUNTIME_ENV": json.dumps(runtime_env),
    }
