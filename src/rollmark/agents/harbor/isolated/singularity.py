"""Harbor's Singularity backend, made to honour `workdir`."""

import shlex
from typing import Any

from harbor.environments.base import ExecResult
from harbor.environments.singularity import SingularityEnvironment


class SingularityInWorkdir(SingularityEnvironment):
    async def exec(self, command: str, cwd: str | None = None, *args: Any, **kwargs: Any) -> ExecResult:
        if cwd is None and (workdir := self.task_env_config.workdir):
            command = f"mkdir -p {shlex.quote(workdir)} && cd {shlex.quote(workdir)}\n{command}"
        return await super().exec(command, cwd, *args, **kwargs)
