"""References that the site's strict build does not check: to, from and outside `docs/`."""

import re
import tomllib
from importlib.util import find_spec

import pytest
from manual import PAGES, ROOT, get_page_name, read_code_blocks

SOURCE_DIRECTORIES = ("bench", "configs", "csrc", "examples", "export", "python", "tests")
SOURCE_SUFFIXES = {".c", ".cpp", ".cu", ".f90", ".h", ".py", ".pyi", ".sh", ".toml"}
MANUAL_PAGE_NAMES = {get_page_name(page) for page in PAGES} - {"README.md"}


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    targets = set(re.findall(r"\]\(([^)#]+)", readme))
    assert targets >= MANUAL_PAGE_NAMES
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_navigation_lists_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    page_names = {f"docs/{name}" for name in re.findall(r"[\w/-]+\.md", str(navigation))}
    assert page_names == MANUAL_PAGE_NAMES


def test_pages_cited_in_sources_exist():
    paths = [ROOT / "CHANGELOG.md"]
    for directory in SOURCE_DIRECTORIES:
        paths += [path for path in (ROOT / directory).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    broken_references = [
        (path, name)
        for path in paths
        for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
        if name not in MANUAL_PAGE_NAMES
    ]
    assert broken_references == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_sources_cited_in_pages_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(rf"(?<=[` ])(?:{'|'.join(SOURCE_DIRECTORIES)})/[\w./-]*[\w/]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    modules = re.findall(r"python -m ([\w.]*\w)", text)
    assert [module for module in modules if not find_spec(module)] == []


def test_tutorial_shows_the_example_site_file():
    blocks = read_code_blocks(ROOT / "docs" / "tutorial.md")
    (source,) = [block.source for block in blocks if block.language == "toml"]
    assert tomllib.loads(source) == tomllib.loads((ROOT / "examples/site/site.toml").read_text())
