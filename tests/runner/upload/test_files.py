import pytest

from rollmark.runner.upload.files import uploaded_files
from tests.support import commit, git


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def uploaded(folder, *leave_out):
    return {str(path.relative_to(folder)) for path in uploaded_files(folder, leave_out)}


@pytest.mark.parametrize("is_repository", [True, False])
def test_secrets_environments_and_ignored_files_stay_home(tmp_path, is_repository):
    if is_repository:
        git(tmp_path, "init")
    kept = {"run.py", "sub/keep.log", "sub/data é.txt"}
    write(
        tmp_path, *kept, ".env", "sub/.env.local", "py/pyvenv.cfg", "a.log", "sub/b.log", "build/x", "store/r"
    )
    (tmp_path / ".gitignore").write_text("*.log\nbuild/\n.gitignore")
    (tmp_path / "sub" / ".gitignore").write_text("!keep.log")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert uploaded(tmp_path, tmp_path / "store") == kept


def test_all_of_gits_rules_hold_below_the_root(tmp_path):
    commit(tmp_path, {"suite/sub/fixture.pem": ""})
    commit(tmp_path, {".gitignore": "*.pem\n/suite/data/\n"})
    (tmp_path / ".git/info/exclude").write_text("notes.txt")
    (tmp_path / "global").write_text("*.token")
    git(tmp_path, "config", "core.excludesFile", str(tmp_path / "global"))
    write(tmp_path / "suite", "new.py", "key.pem", "data/x", "fresh/key.pem", "only/notes.txt", "a.token")
    assert uploaded(tmp_path / "suite") == {"new.py", "sub/fixture.pem"}
    assert uploaded(tmp_path / "suite/only") == set()


def test_an_inner_repository_and_a_linked_folder_have_their_own_rules(tmp_path):
    commit(tmp_path, {".gitignore": "*.pem", "shared/a.py": "", "suite/run.py": ""})
    write(tmp_path, "shared/key.pem", "suite/inner/b.py", "suite/inner/b.key")
    commit(tmp_path / "suite/inner", {".gitignore": "*.key\n.gitignore"})
    (tmp_path / "suite/link").symlink_to(tmp_path / "shared")
    assert uploaded(tmp_path / "suite") == {"run.py", "link/a.py", "inner/b.py"}


def test_a_working_folder_that_is_ignored_is_uploaded_without_its_keys(tmp_path):
    commit(tmp_path, {".gitignore": "build/\n*.pem"})
    write(tmp_path, "build/app/run.py", "build/app/key.pem")
    assert uploaded(tmp_path / "build/app") == uploaded(tmp_path / "build/app/../app") == {"run.py"}


def test_the_roots_rules_hold_where_git_cannot_be_run(tmp_path, monkeypatch):
    commit(tmp_path, {".gitignore": "*.pem", "suite/run.py": ""})
    write(tmp_path, "suite/key.pem")
    monkeypatch.setenv("PATH", "")
    assert uploaded(tmp_path / "suite") == {"run.py"}
