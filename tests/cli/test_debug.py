from rollmark.system.debug import whole_chain
from tests.support import commit, rollmark


def test_an_errors_hidden_cause_is_shown_only_on_request(tmp_path):
    (tmp_path / "release_tests.yaml").write_text("- name: [a\n")
    quiet, loud = (rollmark(*flags, "validate", cwd=tmp_path) for flags in ([], ["--debug"]))
    assert (quiet.returncode, loud.returncode) == (2, 2)
    assert quiet.stderr.startswith("error: release_tests.yaml:") and quiet.stderr.count("\n") == 1
    assert loud.stderr.endswith(quiet.stderr)
    assert "reading release_tests.yaml" in loud.stderr
    assert "\nyaml.parser.ParserError: " in loud.stderr


def test_programs_and_writes_are_logged_and_stdout_is_unchanged(tmp_path):
    commit(tmp_path, {"nights.csv": "test,metric,time,value\na,speed,2026-03-01,1\n"})
    assert "wrote .rollmark/imports/" in _debug("history", "import", "nights.csv", cwd=tmp_path).stderr
    assert "running git " in _debug("history", "--store", "git:origin", cwd=tmp_path).stderr
    assert (
        _debug("history", "--json", cwd=tmp_path).stdout == rollmark("history", "--json", cwd=tmp_path).stdout
    )


def test_secrets_stay_out_of_the_log(tmp_path):
    store = "git:https://me:my-password@127.0.0.1:9/value-of-a-token.git"
    log = _debug("history", "--store", store, cwd=tmp_path, env={"A_TOKEN": "value-of-a-token"}).stderr
    assert "git:https://127.0.0.1:9/[redacted]" in log
    assert "my-password" not in log and "value-of-a-token" not in log


def test_a_chain_that_loops_has_an_end():
    first, second = KeyError("first"), ValueError("second")
    first.__cause__, second.__cause__ = second, first
    assert whole_chain(first).count("ValueError: second") == 1


def _debug(*arguments, **options):
    return rollmark("--debug", *arguments, **options)
