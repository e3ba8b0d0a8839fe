import ast

from rollmark.files.source_files import source_files, syntax_nodes


def test_only_the_users_own_files_are_found(tmp_path):
    theirs = ["venv/pyvenv.cfg", "venv/lib/a.py", ".git/a.py", "node_modules/a.py", "notes.txt"]
    for name in ["server/app.py", "b.py", "a.py", *theirs]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list(source_files(tmp_path)) == [tmp_path / name for name in ("a.py", "b.py", "server/app.py")]


def test_what_does_not_parse_has_no_nodes_and_nothing_warns(recwarn):
    assert list(syntax_nodes(b"def (")) == list(syntax_nodes(b"\0")) == []
    assert any(isinstance(node, ast.Constant) for node in syntax_nodes(rb"'\d'"))
    assert not recwarn
