"""What an earlier run left in a folder: which of its episodes are whole, and how to drop the rest."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollmark.errors import UsageError
from rollmark.files.atomic import atomic_path

RUN_KEY = b"rollmark.run"  # in a part's metadata: the `run` of the manifest that it was written under
_REPEATING = ["task", "end", "action", "reward", "env_reward"]
_RANGED = ["episode", "seed", "steps", "score", "end", "step", "reward"]


def part_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path, schema, use_dictionary=_REPEATING, write_statistics=_RANGED, write_page_checksum=True
    )


def read_episodes(path: Path, columns: list[str], run: str | None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as part:
            if _is_foreign(part, run):
                raise UsageError(f"{path}: another run wrote it; move it away, or choose another --out")
            return part.read().select(columns)
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"{path}: damaged ({error}); delete it to play its episodes again") from None


def count_steps(path: Path, run: str | None) -> Counter[int] | None:
    """The rows of each episode. None if the part is gone, damaged, or another run's."""
    counts: Counter[int] = Counter()
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as part:
            if _is_foreign(part, run):
                return None
            for group in _row_groups(part):  # whole, or damage to an observation would not show
                numbers, rows = np.unique(group["episode"].to_numpy(), return_counts=True)
                counts.update(dict(zip(numbers.tolist(), rows.tolist(), strict=True)))
    except (OSError, ValueError, KeyError) as error:
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
            raise UsageError(f"{path}: cannot be read: {error}") from None  # it may well be whole
        return None
    return counts


def keep_only(path: Path, episodes: Collection[int]) -> None:
    """Rewrites a part of either table without the rows of other episodes."""
    with (
        atomic_path(path) as draft,
        pq.ParquetFile(path) as part,
        part_writer(draft, part.schema_arrow) as writer,
    ):
        for group in _row_groups(part):
            writer.write_table(group.filter(np.isin(group["episode"].to_numpy(), list(episodes))))


def _row_groups(part: pq.ParquetFile) -> Iterator[pa.Table]:
    return map(part.read_row_group, range(part.num_row_groups))


def _is_foreign(part: pq.ParquetFile, run: str | None) -> bool:
    written_by = (part.schema_arrow.metadata or {}).get(RUN_KEY)
    return written_by is not None and written_by.decode() != run
