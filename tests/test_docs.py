import re
import subprocess
import sys
from pathlib import Path

import pytest

from hepmva.config.loader import load_config

REPOSITORY = Path(__file__).parents[1]
DOCS = REPOSITORY / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *MANUAL]

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def find_links(page):
    """Return the file and the anchor of each relative link."""
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_generated_pages_are_current(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "scripts/write_reference.py", tmp_path], check=True)
    for path in ("reference/options.md", "reference/python-api.md"):
        assert (DOCS / path).read_bytes() == (tmp_path / path).read_bytes(), "Run scripts/write_reference.py."


def test_index_links_to_every_page():
    linked_paths = {path for path, _ in find_links(DOCS / "index.md")}
    assert {page.resolve() for page in MANUAL} - linked_paths == {(DOCS / "index.md").resolve()}


@for_each_page
def test_links_and_anchors_resolve(page):
    for path, anchor in find_links(page):
        assert path.exists(), path
        assert not anchor or anchor in find_anchors(path), f"{path}#{anchor}"


@for_each_page
def test_quoted_repository_paths_exist(page):
    paths = re.findall(r"`((?:hepmva|tests|scripts|configs|docs)/[\w./-]*)`", read_prose(page))
    assert [path for path in paths if not (REPOSITORY / path).exists() and "__pycache__" not in path] == []


@for_each_page
def test_complete_example_configs_load(page, tmp_path):
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if "samples:" in example and "variables:" in example:
            if re.search(r"^(objects|images):", example, re.MULTILINE):
                pytest.importorskip("torch")
            (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
            load_config(tmp_path / "example.yaml").problems.raise_if_any()
