"""The manual's links lead somewhere, and its commands and study files are understood."""

import contextlib
import re
import shlex

import pytest
from cyclopts import MissingArgumentError

from bus_core import read_study
from ml_project.cli import COMMANDS, app
from tests.support import ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def links(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def parse(line):
    words = shlex.split(line.partition(" > ")[0], comments=True)[1:]
    assert words[0] in COMMANDS, line
    app.parse_args(words, exit_on_error=False, print_error=False)


@each_page
def test_links_and_anchors_resolve(page):
    broken = [(file, name) for file, name in links(page) if not file.exists() or (name and name not in anchors(file))]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(MANUAL[1:]) <= {file for file, _ in links(MANUAL[0])}


@each_page
def test_the_command_line_accepts_every_command(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("bus "):
            parse(line)
    for mention in re.findall(r"`(bus [a-z][^`]*)`", prose(page)):
        with contextlib.suppress(MissingArgumentError):  # A sentence may name only a part of a command.
            parse(mention)


@each_page
def test_study_files_are_valid(page, tmp_path):
    for block in blocks(page, "yaml"):
        (tmp_path / "study.yaml").write_text(block)
        assert read_study(tmp_path / "study.yaml").model_fields_set > {"name"}
