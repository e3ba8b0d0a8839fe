import io
import zipfile

import pytest

from rollmark.errors import UsageError
from rollmark.runner.snapshot import Snapshot, snapshot_of
from tests.support import commit, git


def files_of(snapshot, folder):
    with zipfile.ZipFile(io.BytesIO(snapshot.take(snapshot.path_of(folder))[0])) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_commit_is_taken_whole_and_the_checkout_is_not_touched(tmp_path):
    files = {"a é.txt": "old", "sub/b": "b", "gone": "x", ".gitattributes": "gone export-ignore\n"}
    (tmp_path / "run.sh").touch(0o755)
    first = commit(tmp_path, files)
    commit(tmp_path, {"a é.txt": "new", "gone": None})
    (tmp_path / "sub/b").write_text("staged")
    git(tmp_path, "add", "sub/b")
    (tmp_path / "untracked").touch()
    before = everything_in(tmp_path)

    with snapshot_of(tmp_path / "sub", "HEAD~1") as snapshot:
        assert files_of(snapshot, tmp_path) == files | {"run.sh": ""}
        assert files_of(snapshot, tmp_path / "sub") == {"b": "b"}
        assert snapshot.path_of(tmp_path / "run.sh").stat().st_mode & 0o100
        source = snapshot.take(snapshot.copy)[1]
        assert (source.commit, source.branch, source.dirty) == (first, None, False)
        with pytest.raises(UsageError, match="outside the repository"):
            snapshot.take(tmp_path)
    assert not snapshot.copy.exists()
    assert everything_in(tmp_path) == before


def test_the_working_tree_is_taken_once_with_its_edits(tmp_path):
    head = commit(tmp_path, {"a": "committed"})
    (tmp_path / "a").write_text("edited")
    snapshot = Snapshot()
    source = snapshot.take(tmp_path)[1]
    (tmp_path / "a").write_text("edited while it runs")
    assert files_of(snapshot, tmp_path) == {"a": "edited"}
    assert (source.commit, source.branch, source.dirty) == (head, "main", True)


def test_a_submodule_is_taken_at_the_commit_that_the_ref_names(tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    commit(inner, {"env.py": "old"})
    commit(outer, {})
    git(outer, "submodule", "add", inner, "env")
    first = commit(outer, {})
    commit(outer / "env", {"env.py": "new"})
    commit(outer, {})
    with snapshot_of(outer, first) as snapshot:
        assert files_of(snapshot, outer)["env/env.py"] == "old"


def test_a_sparse_checkout_hides_nothing(tmp_path):
    commit(tmp_path, {"seen/a": "a", "hidden/b": "b"})
    git(tmp_path, "sparse-checkout", "set", "--sparse-index", "seen")
    with snapshot_of(tmp_path, "HEAD") as snapshot:
        assert set(files_of(snapshot, tmp_path)) == {"seen/a", "hidden/b"}


@pytest.mark.parametrize(
    ("folder", "ref", "message"),
    [
        ("full", "mian", "no commit 'mian'; `git fetch`"),
        ("full", "--all", "no commit '--all'"),
        ("shallow", "HEAD~1", "git fetch --unshallow"),
        (".", "HEAD", "not a git repository"),
    ],
)
def test_a_ref_that_cannot_be_had_names_the_cure(tmp_path, folder, ref, message):
    for text in "ab":
        commit(tmp_path / "full", {"a": text})
    git(tmp_path, "clone", "--depth=1", (tmp_path / "full").as_uri(), "shallow")
    with pytest.raises(UsageError, match=message), snapshot_of(tmp_path / folder, ref):
        pass
