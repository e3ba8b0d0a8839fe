import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.files.models import parse_duration
from rollmark.files.scalars import plain
from rollmark.files.yaml_file import merge, parse_yaml, read_yaml


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "a file.yaml"
    path.write_bytes("name: café\nscript: >\n  a\n  b\n".replace("\n", line_end).encode(encoding))
    assert read_yaml(path) == {"name": "café", "script": "a b\n"}


def test_numbers_mean_what_people_mean():
    read = parse_yaml("{python: 3.10, lr: 1e-4, timeout: 0600}", "f")
    assert (str(read["python"]), read["lr"], read["timeout"]) == ("3.10", 0.0001, 600)
    assert [parse_duration(text) for text in (90, "90", "2h", "1h 30m", "1.5 min")] == [
        90,
        90,
        7200,
        5400,
        90,
    ]


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "limit of 64 levels"),
        (ALIAS_BOMB, "limit of 1,000,000 values"),
        ("&a [*a]", "contains itself"),
        ("- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(99)), "f:64: .*limit of 64 levels"),
        (f"[&a {'x' * 100_000}{', *a' * 1000}]", "limit of 64 MiB of text"),
        ("---\na: 1\n---\nb: 2", "f:4: a second YAML document starts here, and a file can hold only one"),
        ("a:\n\tb: 1", "f:2: not valid YAML.*not tabs"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=["depth", "aliases", "cycle", "deep aliases", "long aliases", "documents", "tab", "python tag"],
)
def test_past_a_limit_comes_a_refusal(text, message):
    with pytest.raises(UsageError, match=message):
        parse_yaml(text, "f")


def test_a_document_marker_with_nothing_after_it_is_passed_over():
    assert parse_yaml("---\n# a title\n---\na: 1\n---\n", "f") == {"a": 1}


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(UsageError, match="limit of 16 MiB"):
        read_yaml(tmp_path / "big.yaml")


keys = st.sampled_from("abc")
leaves = st.none() | st.integers(0, 9) | st.lists(st.integers(0, 9), max_size=2)
mappings = st.dictionaries(
    keys, st.recursive(leaves, lambda inner: st.dictionaries(keys, inner), max_leaves=6)
)


def leaves_of(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {
        found: leaf for key, item in value.items() for found, leaf in leaves_of(item, (*path, key)).items()
    }


@given(mappings, mappings)
def test_a_merge_keeps_the_overlay_and_what_it_does_not_touch(base, overlay):
    placed = [parse_yaml(yaml.safe_dump(one), "f") for one in (base, overlay)]
    merged = merge(*placed)
    assert leaves_of(overlay).items() <= leaves_of(merged).items()
    assert all(merged[key] == base[key] for key in base.keys() - overlay.keys())
    assert all(
        path in leaves_of(overlay) or leaves_of(base)[path] == leaf
        for path, leaf in leaves_of(merged).items()
    )
    assert merge(merged, placed[1]) == merged
    assert list(map(plain, placed)) == [base, overlay]
