"""A part's files: how they are written, which of their episodes are whole, and how to drop the rest."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollmark.errors import UsageError
from rollmark.files.atomic import atomic_path
from rollmark.trajectories.tables import EPISODES, TIMINGS

RUN_KEY = b"rollmark.run"  # in a part's metadata: the `run` of the manifest that it was written under
_LATER_COLUMNS = [*TIMINGS, "failed_action", "score_found"]
_REPEATING = ["task", "end", "action", "reward", "env_reward"]
_RANGED = ["episode", "seed", "steps", "score", "end", "step", "reward"]


def write_part(
    where: Path | pa.NativeFile, schema: pa.Schema, row_groups: Iterable[pa.Table], run: str | None = None
) -> None:
    stamped = schema.with_metadata({RUN_KEY: run}) if run else schema
    with pq.ParquetWriter(
        where,
        stamped,
        compression="zstd",  # as quick as snappy on numbers in JSON, and 40% smaller
        use_dictionary=_REPEATING,
        write_statistics=_RANGED,
        write_page_checksum=True,
    ) as writer:
        for table in row_groups:
            writer.write_table(table)


def read_episodes(path: Path, columns: list[str], run: str | None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as part:
            if _is_foreign(part, run):
                raise UsageError(f"{path}: another run wrote it; move it away, or choose another --out")
            return with_later_columns(part.read()).select(columns)
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"{path}: damaged ({error}); delete it to play its episodes again") from None


def with_later_columns(episodes: pa.Table) -> pa.Table:
    """The columns that an older part lacks are null."""
    for name in _LATER_COLUMNS:
        if name not in episodes.column_names:
            column = EPISODES.field(name)
            episodes = episodes.append_column(column, pa.nulls(len(episodes), column.type))
    return episodes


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
    with atomic_path(path) as draft, pq.ParquetFile(path) as part:
        kept = (one.filter(np.isin(one["episode"].to_numpy(), list(episodes))) for one in _row_groups(part))
        write_part(draft, part.schema_arrow, kept)


def _row_groups(part: pq.ParquetFile) -> Iterator[pa.Table]:
    return map(part.read_row_group, range(part.num_row_groups))


def _is_foreign(part: pq.ParquetFile, run: str | None) -> bool:
    written_by = (part.schema_arrow.metadata or {}).get(RUN_KEY)
    return written_by is not None and written_by.decode() != run
