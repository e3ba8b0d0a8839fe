"""The quick checks of every page: its links, its commands, and whether the reference is current."""

import re
import shlex

import pytest
import typer

from docs.generate import pages
from rollmark.cli.main import app
from rollmark.suite.app_config import load_software
from rollmark.suite.templates import load_shape
from tests.manual.pages import PAGES, blocks, follow, shell, shows
from tests.support import REPOSITORY

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
ROOT = typer.main.get_command(app)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def command_named(words):
    """The command that the words begin with, and the rest of them."""
    command = ROOT
    while inner := getattr(command, "commands", None):
        if words and words[0] in inner:
            command, words = inner[words[0]], words[1:]
        elif "show" in inner:
            command = inner["show"]
        else:
            assert not words or re.match("[-A-Z]", words[0]), f"there is no command {words[0]}"
            break
    return command, words


def test_the_reference_is_current():
    for path, text in pages().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make schemas`"


@each_page
def test_links_lead_somewhere(page):
    assert "@@" not in prose(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}


def test_the_readme_links_to_every_page():
    linked = {REPOSITORY / target for target in re.findall(r"\]\(([^)#]*)", PAGES[0].read_text())}
    assert set(PAGES[1:]) - linked == set()


@each_page
def test_whole_commands_parse(page):
    lines = [command for block in blocks(page) for command, _ in block.steps]
    lines += [line for block in blocks(page) if block.language == "sh" for line in block.text.splitlines()]
    for arguments in re.findall(r"(?:^| )rollmark ([^;|\n]*)", "\n".join(lines), re.MULTILINE):
        command, rest = command_named(shlex.split(arguments, comments=True))
        command.make_context("rollmark", rest)


@each_page
def test_commands_in_sentences_have_the_flags_that_they_name(page):
    for arguments in re.findall(rf"`(?:rollmark |(?=(?:{'|'.join(ROOT.commands)}) ))([^`]+)`", prose(page)):
        command, rest = command_named(arguments.split())
        flags = {"--help", *(flag for one in command.params for flag in one.opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(rest))) <= flags, arguments


def test_the_readme_shows_only_output_that_another_page_has():
    real = [step for page in PAGES[1:] for block in blocks(page) for step in block.steps]
    excerpts = [step for block in blocks(PAGES[0]) for step in block.steps]
    assert excerpts
    for command, excerpt in excerpts:
        lines = set(excerpt.splitlines()) - {"…"}
        assert any(one == command and lines <= set(shown.splitlines()) for one, shown in real), command


@pytest.mark.parametrize(
    ("shown", "printed", "alike"),
    [
        ("t  passed in 45s  a1b2c3d4\n", "t passed in 1m 3s 90817263\n", True),
        ("…\n2 passed\n", "t: running\nt: running, 9s\n2 passed\n", True),
        ("…\n2 passed\n", "2 failed\n", False),
        ("…\n2 passed\n", "2 passed\nwarning: more\n", False),
        ("", "anything\n", False),
    ],
)
def test_only_figures_and_cut_lines_may_differ_from_real_output(shown, printed, alike):
    assert shows(shown, printed) == alike


def test_the_errors_are_as_shown(tmp_path):
    assert [shown == printed for _, shown, printed in follow("errors.md", tmp_path)] == [True, True]


def test_the_examples_of_suites(tmp_path):
    assert [shown == printed for _, shown, printed in follow("topics/suites.md", tmp_path)] == [True, True]
    assert load_shape(tmp_path / "learners.yaml").minimum == (2, 8, 1)
    assert load_software(tmp_path / "app_config.yaml").pip_packages == ("ale-py",)
    assert "5400" in shell("TEST_OUTPUT_JSON=out.json python example.py; cat out.json", tmp_path).stdout


def test_the_dry_run_of_the_page_on_clusters():
    [(_, shown, printed)] = follow("topics/clusters.md", REPOSITORY)
    assert shown == printed
