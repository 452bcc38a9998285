"""The docs' links lead somewhere, and their index and module map are complete."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
SOURCE_FOLDERS = sorted({file.parent.name for file in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"})


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    found = []
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return found


def relative_links(page):
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline_tokens(page)]
    return [unquote(target) for target in targets if target and not urlsplit(target).scheme]


def resolves(link, start):
    """Whether `link` leads to a file, and to any heading that it names. It is relative to the file `start`."""
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(page):
    return [link for link in relative_links(page) if not resolves(link, page)]


def paths_in_code_spans(page):
    """The source, test and benchmark paths that the page names in backticks."""
    pattern = rf"({'|'.join([*SOURCE_FOLDERS, 'tests', 'benchmarks'])})/[\w./-]*"
    spans = [token.content for token in inline_tokens(page) if token.type == "code_inline"]
    return {span for span in spans if re.fullmatch(pattern, span)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("## 10,000 devices at `1%`\n\n```sh\n# a comment\n```\n")
    good = ["other.md", "other.md#10000-devices-at-1", "#title", "https://example.org/missing"]
    bad = ["missing.md", "other.md#a-comment", "#missing"]
    rows = "".join(f"| [text]({link}) |\n" for link in good + bad)
    (page := tmp_path / "page.md").write_text(f"# Title\n\n| Link |\n|---|\n{rows}\n![plot](missing.svg)\n")
    assert broken_links(page) == [*bad, "missing.svg"]


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "__init__.py", ROOT / "Makefile", *(ROOT / "edge_client/phone/src").rglob("*.ts")]
    for folder in [*SOURCE_FOLDERS, "benchmarks"]:
        files += [file for suffix in ("py", "sh") for file in (ROOT / folder).rglob(f"*.{suffix}")]
    named = {
        (link, str(file.relative_to(ROOT)))
        for file in files
        if "node_modules" not in file.parts
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert named
    assert {(link, file) for link, file in named if not resolves(link, ROOT / "README.md")} == set()


def test_every_source_path_that_the_docs_name_exists():
    named = {(path, page.name) for page in DOCS.rglob("*.md") for path in paths_in_code_spans(page)}
    assert named
    assert {(path, page) for path, page in named if not (ROOT / path).exists()} == set()


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {DOCS / link for link in relative_links(index)}
    assert set(DOCS.rglob("*.md")) - listed == {index}


def test_the_module_map_names_every_source_folder():
    packages = {
        f"{file.parent.relative_to(ROOT)}/"
        for folder in SOURCE_FOLDERS
        for file in (ROOT / folder).rglob("*.py")
        if "node_modules" not in file.parts
    }
    assert packages - paths_in_code_spans(DOCS / "reference/modules.md") == set()
