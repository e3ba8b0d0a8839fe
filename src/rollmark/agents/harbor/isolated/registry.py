"""Tasks of a dataset in a Harbor registry."""

from typing import Any

from harbor.models.job.config import DatasetConfig
from harbor.tasks.client import TaskClient


async def fetch(request: dict[str, Any]) -> dict[str, Any]:
    """Name → where the task comes from and, for those that are wanted, its folder on this machine."""
    try:
        sources = await DatasetConfig(**request["dataset"]).get_task_configs()
        by_name = {source.get_task_id().get_name().split("/")[-1]: source for source in sources}
        wanted = [name for name in by_name if request["wanted"] is None or name in request["wanted"]]
        downloads = await TaskClient().download_tasks([by_name[name].get_task_id() for name in wanted])
    except Exception as error:
        return {"problem": f"{type(error).__name__}: {error}", "unknown": isinstance(error, ValueError)}
    folders = {name: str(download.path) for name, download in zip(wanted, downloads.results, strict=True)}
    return {
        "tasks": {
            name: {"source": source.model_dump(mode="json"), "folder": folders.get(name)}
            for name, source in by_name.items()
        }
    }
