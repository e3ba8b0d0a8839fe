import shutil

import pytest

from rollmark.errors import InfraError, UsageError
from rollmark.history.importing.stores import Copied, import_store
from rollmark.history.store.store import open_store
from tests.history.support import fill
from tests.support import REPOSITORY, bare_repository, git, rollmark, rollmark_json


@pytest.fixture
def old(tmp_path):
    """As the first release's workflow left it in GitHub's cache."""
    folder = shutil.copytree(REPOSITORY / "tests/released/store", tmp_path / ".rollmark")
    shutil.copytree(REPOSITORY / "tests/released/rollout", folder / "rollouts/first")
    (folder / "announced.json").write_text('{"format": 1, "open": []}')
    return folder


def history_in(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        str(key): (folder / key).read_bytes() for key in files if key.parts[0] not in ("index", "rollouts")
    }


def test_a_folder_store_carries_over_whole_and_once(old, location):
    store, expected = open_store(location), history_in(old)
    newer = fill(store, [1])

    assert import_store(store, old) == Copied(added=len(expected))
    assert import_store(store, old) == Copied(known=len(expected))

    assert list(store.blobs.read(list(expected))) == list(expected.values())
    assert store.records() == [*newer, *open_store(str(old)).records()]
    assert not store.blobs.stamps("rollouts")


def test_nothing_is_replaced_and_an_undone_decision_stays_undone(old, tmp_path):
    store = open_store(str(tmp_path / "new"))
    store.blobs.put("announced.json", b"newer")
    import_store(store, old)
    shutil.rmtree(tmp_path / "new/decisions")

    import_store(store, old)

    assert (store.decisions(), list(store.blobs.read(["announced.json"]))) == ([], [b"newer"])


def test_an_import_that_failed_is_finished_by_the_next(old, tmp_path):
    store = open_store(str(tmp_path / "new"))
    (in_the_way := tmp_path / "new" / next(old.glob("records/*/*")).relative_to(old)).mkdir(parents=True)
    with pytest.raises(InfraError):
        import_store(store, old)
    in_the_way.rmdir()

    assert import_store(store, old).added
    assert history_in(old).items() <= history_in(tmp_path / "new").items()


def test_a_folder_that_is_no_store_is_refused(store):
    with pytest.raises(UsageError, match="is not a store"):
        import_store(store, REPOSITORY / "tests/released")


def test_the_command_moves_a_history_to_a_branch(old, tmp_path):
    remote = bare_repository(tmp_path / "remote.git")

    done = rollmark("history", "import", old, "--store", f"git:{remote}")

    assert done.stdout == "Copied 11 files.\n", done.stderr
    assert rollmark_json("history", "--store", f"git:{remote}") == rollmark_json("history", "--store", old)
    assert git(remote, "rev-list", "--count", "rollmark-history") == "2"
