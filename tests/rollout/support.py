import pyarrow.parquet as pq

from rollmark.trajectories.tables import TIMINGS


def rows(out, table="episodes", without=()):
    read = pq.read_table(out / table).drop_columns(list(without)).to_pylist()
    return sorted(read, key=lambda row: (row["episode"], row.get("step")))


def contents(out):
    """All that must not depend on how a run went."""
    return rows(out, without=["attempts", *TIMINGS]), rows(out, "steps")
