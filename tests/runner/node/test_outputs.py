import gzip
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest

from rollmark.runner.node.outputs import JobSecrets, Outputs
from rollmark.runner.node.protocol import MAX_RESULT_BYTES, JobSpec, JobState

QUOTED = 'a "quoted"\nsecret'
VARIABLES = {
    "EOS_TOKEN": "<|endoftext|>",
    "DB_PASSWORD": "postgres",
    "TOKEN_BUDGET": "10000000",
    "BANK_PASSWORD": "12345678",
    "MY_TOKEN": QUOTED,
}


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Takes files by name, and returns the state and the copies by name."""
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def collected(files, result=None):
        (job := tmp_path / "job").mkdir()
        tops = {name.partition("/")[0] for name in files}
        outputs, state = (
            Outputs(JobSpec("j", [], 0, artifacts={top: top for top in tops}), job),
            JobState("script"),
        )
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        if result:
            outputs.result_path.write_bytes(result)
        outputs.collect(state, JobSecrets(job).redactor())
        copies = {name: job / f"artifact.{number}" for number, name in enumerate(state.artifacts)}
        return state, copies | {"result": job / "result.json"}

    return collected


def test_what_only_looks_like_a_secret_changes_no_byte(collect):
    files = {"tokenizer": pickle.dumps({"eos": "<|endoftext|>"}), "steps.csv": b"steps\r\n10000000\r\n"}
    state, copies = collect(files, result := b'{"steps":10000000,  "loss": NaN}')
    assert {name: copy.read_bytes() for name, copy in copies.items()} == files | {"result": result}
    assert not state.not_kept


def test_a_binary_file_with_a_secret_is_withheld_and_its_neighbours_are_not(collect):
    table = pd.DataFrame({"database": ["postgres"]}).to_parquet()
    files = {"table": table, "out/table": table, "out/weights": b"\0\xff", "out/notes": b"to postgres"}
    state, copies = collect(files)
    assert state.artifacts == ["out.zip"]
    assert state.not_kept == {
        "table": "was withheld: it is binary, and holds the value of DB_PASSWORD",
        "out.zip": "lacks binary files that were withheld, since they hold the value of DB_PASSWORD: table",
    }
    with zipfile.ZipFile(copies["out.zip"]) as archive:
        kept = {name: archive.read(name) for name in archive.namelist()}
    assert kept == {"weights": b"\0\xff", "notes": b"to [redacted]"}


def test_json_stays_json_with_its_numbers_and_its_metrics_names(collect):
    listed = [{"perf_metric_name": "postgres/qps", "perf_metric_value": 12345678}]
    data = {"postgres_ms": 0.12345678, "perf_metrics": listed, "env": QUOTED, "pin": "12345678"}
    written, masked = json.dumps(data).encode(), data | {"env": "[redacted]", "pin": "[redacted]"}
    _, copies = collect(
        {"config": written, "rows.jsonl": (written + b"\n") * 2, "pin": b"12345678\n"}, written
    )
    assert json.loads(copies["result"].read_bytes()) == json.loads(copies["config"].read_bytes()) == masked
    assert list(map(json.loads, copies["rows.jsonl"].read_text().splitlines())) == [masked] * 2
    assert copies["pin"].read_text() == "[redacted]\n"


def test_a_large_text_is_masked_across_its_chunks(collect, monkeypatch):
    monkeypatch.setattr("rollmark.runner.node.masking.MAX_RESULT_BYTES", 10)
    monkeypatch.setattr("rollmark.runner.node.masking.CHUNK_BYTES", 3)
    _, copies = collect({"log": f"é {json.dumps(QUOTED)} é".encode()})
    assert copies["log"].read_text() == 'é "[redacted]" é'


def test_a_result_over_the_limit_stays_over_it(collect):
    _, copies = collect({}, b'{"a": "postgres"}'.ljust(MAX_RESULT_BYTES + 1))
    assert copies["result"].stat().st_size > MAX_RESULT_BYTES


def test_a_secret_is_found_inside_archives_and_parquet(collect, tmp_path):
    def packed(text):
        (folder := tmp_path / f"of-{len(text)}").mkdir()
        pyarrow.parquet.write_table(pyarrow.table({"text": [text * 40]}), folder / "t", compression="zstd")
        parquet = (folder / "t").read_bytes()
        archives = {
            kind: shutil.make_archive(f"{folder}-a", kind, folder) for kind in ("zip", "gztar", "xztar")
        }
        files = {kind: Path(path).read_bytes() for kind, path in archives.items()}
        return files | {"parquet": parquet, "gz": gzip.compress(text.encode() * 40)}

    holding = packed("".join(f"line {number} of it\n" for number in range(50)) + " ".join(VARIABLES.values()))
    harmless = {f"plain-{kind}": data for kind, data in packed("nothing").items()}
    damaged = {f"cut-{kind}": data[:-9] + b"\0" for kind, data in harmless.items()}
    state, _ = collect(holding | harmless | damaged)
    assert set(state.not_kept) == set(holding)
    assert set(state.artifacts) == {*harmless, *damaged}
