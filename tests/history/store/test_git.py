"""What is particular to a store on a git branch. Every remote is a real bare repository."""

import base64
import multiprocessing
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rollmark.errors import InfraError, UsageError
from rollmark.history.record import encode
from rollmark.history.store import git as git_store
from rollmark.history.store.git_clone import Clone
from rollmark.history.store.store import open_store, safe_name
from tests.clusters.programs import write_program
from tests.history.support import fill, fill_with_regression, record
from tests.support import bare_repository, commit, git, rollmark

BRANCH = "rollmark-history"
TOKEN = "ghs_s3cretT0ken"
HEADER = "basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


@pytest.fixture
def remote(tmp_path):
    return bare_repository(tmp_path / "remote.git")


@pytest.fixture
def machine(tmp_path, monkeypatch, remote):
    """Opens the store on the machine of that name."""

    def open_on(name, location=f"git:{remote}"):
        monkeypatch.setenv("ROLLMARK_HOME", str(tmp_path / name))
        return open_store(location)

    return open_on


@pytest.fixture
def checkout(tmp_path, monkeypatch, remote):
    commit(folder := tmp_path / "checkout", {"src/train.py": "pass", "setup.py": "pass"})
    git(folder, "remote", "add", "origin", "../remote.git")
    git(folder, "push", "origin", "main")
    monkeypatch.chdir(folder / "src")
    return folder


@pytest.fixture
def host(remote):
    """Serves the remote over HTTP, to those who send the token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            sent = self.headers.get_all("Authorization", [])
            if [one.split()[-1] for one in sent] != [HEADER.split()[-1]]:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": str(remote.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "REMOTE_USER": "runner",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "PATH": os.environ["PATH"],
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            done = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True)
            status = b"404" if done.stdout.startswith(b"Status: 404") else b"200"
            self.wfile.write(b"HTTP/1.0 %b -\r\n%b" % (status, done.stdout))

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def commits(remote):
    return int(git(remote, "rev-list", "--count", BRANCH))


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write(location, home, start, values):
    os.environ["ROLLMARK_HOME"] = home
    store = open_store(location)
    start.wait()
    fill(store, values)
    assert not store.blobs.waiting.stamps("records")


def test_writers_on_two_machines_lose_nothing(remote, machine, tmp_path):
    processes = multiprocessing.get_context("forkserver")
    start = processes.Barrier(2)
    writers = [
        processes.Process(
            target=write, args=(f"git:{remote}", str(tmp_path / str(n)), start, range(n, 20, 2))
        )
        for n in range(2)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    assert [writer.exitcode for writer in writers] == [0, 0]
    assert sorted(one.metrics["speed"] for one in machine("third").records()) == list(range(20))
    assert commits(remote) == 20
    git(remote, "fsck", "--strict")


@pytest.mark.parametrize("earlier", [[], [0]], ids=["for the first commit", "for a later one"])
def test_the_loser_of_a_race_commits_again(machine, earlier, monkeypatch):
    ours, theirs = machine("ours"), machine("theirs")
    fill(ours, earlier)
    push = Clone.push

    def be_overtaken(*arguments):
        monkeypatch.setattr(Clone, "push", push)
        fill(theirs, [1], start=1)
        push(*arguments)

    monkeypatch.setattr(Clone, "push", be_overtaken)
    fill(ours, [2], start=2)

    assert [one.metrics["speed"] for one in machine("third").records()] == [*earlier, 1, 2]


def test_a_push_whose_answer_is_lost_counts_once(machine, remote, monkeypatch):
    push = Clone.push

    def lose_the_answer(*arguments):
        push(*arguments)
        raise InfraError("the remote end hung up")

    monkeypatch.setattr(Clone, "push", lose_the_answer)
    records = fill(machine("ours"), [1])

    assert (machine("theirs").records(), commits(remote)) == (records, 1)


def test_a_reader_sees_what_was_stored_after_it_opened(machine, monkeypatch):
    monkeypatch.setattr(git_store, "FRESH_SECONDS", 0)
    reader = machine("reader")
    assert reader.records() == []
    records = fill(machine("writer"), [1])
    assert reader.records() == records


def test_the_checkout_is_left_alone(checkout, machine, remote):
    commit(checkout, {"setup.py": "newer"})
    (checkout / "src/train.py").write_text("staged")
    git(checkout, "add", "--all")
    before = files_under(checkout)

    records = fill(store := machine("ours", "git:origin"), [1, 2])

    assert store.records() == machine("theirs").records() == records
    assert files_under(checkout) == before
    assert git(remote, "rev-parse", "main") == git(checkout, "rev-parse", "HEAD~")


def test_a_branch_that_holds_code_is_refused(checkout, machine, remote):
    fill(machine("ours"), [1])
    git(checkout, "fetch", "origin")
    git(checkout, "merge", "--allow-unrelated-histories", f"origin/{BRANCH}")
    git(checkout, "push", "origin", "main:merged")
    commit(pages := checkout.with_name("pages"), {"README.md": "ours", "site/index.html": ""})
    git(pages, "push", remote, "main:pages")
    before = git(remote, "for-each-ref")

    for branch, why in {
        "main": "it holds setup.py",
        "merged": "it holds setup.py",
        "pages": "it has no",
    }.items():
        store = machine("ours", f"git:origin#{branch}")
        for use in (store.records, lambda: fill(store, [2])):  # noqa: B023
            with pytest.raises(UsageError, match=f"is not a store, and is left alone: {why}"):
                use()
    assert git(remote, "for-each-ref") == before


def test_a_remote_out_of_reach_is_an_error_to_readers_and_a_wait_to_writers(
    machine, remote, tmp_path, caplog
):
    records = fill(machine("ours"), [1])
    assert machine("ours").records() == records
    remote.rename(away := tmp_path / "away")
    (log := tmp_path / "log").write_text("kept")

    for name in ("ours", "new"):
        with pytest.raises(InfraError, match=f"the branch {BRANCH} of {remote}"):
            machine(name).records()
    (store := machine("ours")).put_file("files/x/log", log)
    records += fill(store, [2, 3], start=1)
    assert caplog.text.count("Results are kept in") == 1
    assert store.open_file("files/x/log").read() == b"kept"

    away.rename(remote)
    assert machine("ours").records() == machine("new").records() == records
    assert machine("new").open_file("files/x/log").read() == b"kept"
    assert (commits(remote), files_under(store.local_dir / "outbox")) == (2, {})


def test_no_verdict_is_given_while_a_refused_record_waits(machine, remote):
    fill(machine("ours"), [1])
    write_program(remote / "hooks/pre-receive", "echo the branch is protected; exit 1")
    fill(machine("ours"), [2], start=1, status="failed")

    with pytest.raises(InfraError, match=r"(?s)the branch is protected.*still waiting in"):
        machine("ours").records()
    assert len(list(machine("reader").runs_by_test())) == 1


def refuse_what_holds(remote, word):
    """As GitHub's push protection does."""
    hook = f'while read -r old new ref; do ! git grep -q {word} "$new" || exit 1; done'
    write_program(remote / "hooks/pre-receive", hook)


def test_a_file_that_the_remote_refuses_holds_back_nothing_else(machine, remote, tmp_path, caplog):
    refuse_what_holds(remote, "forbidden")
    store, files = machine("ours"), {"output.log": "forbidden", "0-plot": "fine", "1-dump": "forbidden"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        store.put_file(f"files/x/{name}", tmp_path / name)

    fill(store, [1, 2])

    theirs = machine("theirs")
    log, plot, dump = theirs.blobs.read([f"files/x/{name}" for name in files])
    assert (len(theirs.records()), b"The remote refused this" in log, plot, dump) == (2, True, b"fine", None)
    assert [store.open_file(f"files/x/{name}").read().decode() for name in files] == list(files.values())
    assert caplog.text.count("Only this machine has all of") == 2
    assert not files_under(store.local_dir / "outbox")


def test_a_record_that_the_remote_refuses_is_stored_without_its_text(machine, remote):
    refuse_what_holds(remote, "forbidden")
    failed = record(status="failed", reason="forbidden", result={"key": "forbidden"}, metrics={"speed": 3})

    machine("ours").put_record(failed)

    [stored] = machine("theirs").records()
    assert (stored.id, stored.status, stored.metrics, stored.result) == (
        failed.id,
        "failed",
        {"speed": 3},
        None,
    )


def test_what_a_verdict_needs_waits_whole_and_later_records_pass_it(machine, remote):
    refuse_what_holds(remote, "forbidden")
    fill(machine("ours"), [1], name="forbidden", status="failed")

    fill(machine("ours"), [2])

    assert [one.name for one in machine("theirs").records()] == ["perf"]
    with pytest.raises(InfraError, match="It refuses records/forbidden"):
        machine("ours").records()
    (remote / "hooks/pre-receive").unlink()
    assert sorted(one.status for one in machine("ours").records()) == ["failed", "passed"]


def test_a_record_and_its_files_take_one_push_and_reading_takes_none(machine, remote, tmp_path):
    store = machine("ours")
    (log := tmp_path / "log").write_bytes(b"a\r\nb\0")
    keys = [f"files/x/{name}" for name in ("output.log", "result.json", 'é "\n\\')]
    for key in keys:
        store.put_file(key, log)
    fill(store, [1])
    list(store.runs_by_test())

    assert commits(remote) == 1
    assert store.blobs.stamps("index")
    assert "index" not in git(remote, "ls-tree", "--name-only", BRANCH).split()
    assert list(machine("theirs").blobs.read(keys)) == [log.read_bytes()] * 3


def test_large_files_are_cut_to_the_limit_and_kept_whole_where_they_were_made(machine, tmp_path, caplog):
    store = machine("ours")
    (large := tmp_path / "large").write_bytes(b"start" + b"." * git_store.MAX_FILE_BYTES + b"end")
    for name in ("output.log", "0-model.zip"):
        store.put_file(f"files/x/{name}", large)
    fill(store, [1])

    keys = ["files/x/output.log", "files/x/0-model.zip", "files/x/0-model.zip.too-large.txt"]
    log, archive, note = machine("theirs").blobs.read(keys)
    assert (log[:5], log[-3:], len(log), archive) == (b"start", b"end", git_store.MAX_FILE_BYTES, None)
    assert b"Its middle is left out" in log and b"limit of 8 MiB" in note
    assert caplog.text.count("only this machine has all of it") == 2
    assert [store.open_file(key).read() == large.read_bytes() for key in keys[:2]] == [True, True]


def test_what_a_host_would_refuse_is_split_or_refused(machine, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(git_store, "MAX_PUSH_BYTES", 250)
    monkeypatch.setattr(git_store, "MAX_DOCUMENT_BYTES", 100)
    (file := tmp_path / "file").write_bytes(b"x" * 100)
    machine("ours").blobs.add({f"files/x/{n}": file for n in range(5)})

    assert (len(machine("theirs").blobs.stamps("files")), commits(remote)) == (5, 3)
    with pytest.raises(UsageError, match="101 bytes, over a git store's limit"):
        machine("ours").blobs.put("imports/a/b.json", b"x" * 101)


@pytest.mark.parametrize("damage", ["shallow.lock", "refs/store/draft.lock", "refs/store/tip.lock", "HEAD"])
def test_a_clone_that_a_crash_damaged_mends_itself(machine, damage):
    records = fill(machine("theirs"), [1])
    store = machine("ours")
    assert store.records() == records
    path = store.local_dir / "clone" / damage
    path.unlink() if path.exists() else path.touch()

    records += fill(machine("theirs"), [2], start=1) + fill(machine("ours"), [3], start=2)

    assert machine("theirs").records() == records


def test_a_branch_that_was_squashed_is_followed(machine, remote):
    records = fill(store := machine("ours"), [1, 2])
    squashed = git(remote, "commit-tree", "-m", "Start again", f"{BRANCH}^{{tree}}")
    git(remote, "update-ref", f"refs/heads/{BRANCH}", squashed)

    records += fill(store, [3], start=2)

    assert (machine("theirs").records(), commits(remote)) == (records, 2)


@pytest.mark.parametrize("kept_in", ["the checkout's config", "an included file"], ids=["v5", "v6"])
def test_it_uses_the_credentials_that_actions_checkout_leaves(checkout, machine, host, tmp_path, kept_in):
    git(checkout, "remote", "set-url", "origin", f"{host.url}/remote.git")
    with pytest.raises(InfraError, match="could not read Username"):
        machine("ours", "git:origin").records()
    file = checkout / ".git/config" if kept_in == "the checkout's config" else tmp_path / "credentials"
    git(checkout, "config", "--file", file, f"http.{host.url}/.extraheader", f"AUTHORIZATION: {HEADER}")
    git(checkout, "config", f"includeIf.gitdir:{checkout}/.git.path", tmp_path / "credentials")

    records = fill(machine("ours", "git:origin"), [1, 2])

    assert machine("theirs", "git:origin").records() == records
    assert not [path for path, data in files_under(tmp_path / "ours").items() if HEADER.encode() in data]


@pytest.mark.parametrize("serves_partial_clones", ["true", "false"])
def test_many_records_take_few_requests(checkout, machine, host, remote, tmp_path, serves_partial_clones):
    git(remote, "config", "uploadpack.allowFilter", serves_partial_clones)
    files = {}
    for number in range(300):
        one = record(f"test {number % 30}", number)
        (path := tmp_path / one.id).write_bytes(encode(one))
        files[f"records/{safe_name(one.name)}/{one.id}.json"] = path
    machine("ours").blobs.add(files | {"files/x/output.log": checkout / "setup.py"})
    git(checkout, "config", f"http.{host.url}/.extraheader", f"AUTHORIZATION: {HEADER}")

    store = machine("theirs", f"git:{host.url}/remote.git")

    assert sum(map(len, store.runs_by_test())) == 300
    assert host.requests < 20
    fetched = git(store.local_dir / "clone", "cat-file", "--batch-all-objects", "--batch-check")
    has_log = git(remote, "rev-parse", f"{BRANCH}:files/x/output.log") in fetched
    assert has_log == (serves_partial_clones == "false")
    assert store.open_file("files/x/output.log").read() == b"pass"


def test_a_credential_in_a_remotes_url_is_used_and_never_shown(checkout, machine, host, tmp_path):
    url = host.url.replace("//", f"//x-access-token:{TOKEN}@")
    git(checkout, "remote", "set-url", "origin", f"{url}/remote.git")
    fill_with_regression(machine("ours", "git:origin"))

    shown = rollmark("dashboard", "--store", "git:origin", "--out", tmp_path / "ours/site")
    git(checkout, "remote", "set-url", "origin", f"{url}/missing.git?key={TOKEN}")
    failed = rollmark("history", "--store", "git:origin")

    assert (shown.returncode, failed.returncode) == (0, 3)
    assert f"{host.url}/missing.git" in failed.stderr
    assert TOKEN not in shown.stdout + shown.stderr + failed.stderr
    assert not [path for path, data in files_under(tmp_path / "ours").items() if TOKEN in f"{path}{data}"]


@pytest.mark.parametrize(
    "location, cause",
    [
        (f"git:https://me:{TOKEN}@git.example/r.git", "cannot hold credentials"),
        (f"git:https://{TOKEN}@git.example/r.git#runs", "cannot hold credentials"),
        (f"git:ssh://me:{TOKEN}@git.example/r.git", "cannot hold credentials"),
        (f"git:https://git.example/r.git?token={TOKEN}", "cannot hold credentials"),
        (f"https://me:{TOKEN}@git.example/r.git", "or git:REMOTE#BRANCH"),
        ("git@git.example:r.git", "or git:REMOTE#BRANCH"),
        ("git:orign", "has a remote named 'orign'"),
        ("git:", "has a remote named ''"),
        ("git:origin#", "cannot be the name of a branch"),
        ("git:origin#a:b", "cannot be the name of a branch"),
    ],
)
def test_a_location_that_cannot_be_used_is_refused(checkout, location, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        open_store(location)
    assert TOKEN not in str(refusal.value)
