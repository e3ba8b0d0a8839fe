"""What Ray's processes take over from the runner, on this machine and on Slurm."""

import os
import tempfile
from collections.abc import Mapping

MAX_TEMP_DIR_LENGTH = 20  # Ray's socket paths start with it, and Ray's API fails silently on long ones

# Each job has its own runtime env, so workers started ahead of it would go unused.
NO_PRESTART = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# Ray reports even that reporting is off.
NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
# These would tie the new cluster to the one, or to the test, that the runner was started in.
NOT_INHERITED = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_AUTH_TOKEN_PATH",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_REDIS_ADDRESS",
    "RAY_RUNTIME_ENV",
    "IS_SMOKE_TEST",
    "TEST_OUTPUT_JSON",
)


def short_temp_folder() -> str:
    return tempfile.gettempdir() if len(tempfile.gettempdir()) <= MAX_TEMP_DIR_LENGTH else "/tmp"


def with_absolute_python_path(variables: Mapping[str, str]) -> dict[str, str]:
    """For a process whose working folder is not ours."""
    if not (paths := variables.get("PYTHONPATH")):
        return dict(variables)
    return {**variables, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))}
