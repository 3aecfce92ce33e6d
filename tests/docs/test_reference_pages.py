"""The reference pages match the code, and the links that the site build does not see resolve."""

import inspect
import re
import tomllib
from urllib.parse import urlsplit

import pytest
from markdown.extensions.toc import slugify

import lmms_faithful
from judges.settings import JudgeSettings
from tests.support.cli_reference import CLI_REFERENCE_PATH, render_cli_reference
from tests.support.manual import DOCS_DIRECTORY, PAGES, REPOSITORY_ROOT, ROOT_PAGES, parse_page

PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
TOP_LEVEL_DIRECTORIES = [*PACKAGES, "benchmarks", "tests"]


def find_in_source(pattern, directories):
    return {
        match
        for directory in directories
        for path in (REPOSITORY_ROOT / directory).rglob("*")
        if path.suffix in (".py", ".yaml", ".toml", ".jinja", ".html")
        for match in re.findall(pattern, path.read_text(encoding="utf-8"))
    }


def list_anchors(page):
    tokens = parse_page(page)
    return {
        slugify(tokens[index + 1].content, "-")
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    }


def test_cli_reference_matches_help():
    reference = CLI_REFERENCE_PATH.read_text(encoding="utf-8")
    assert "## lmms-faithful build charts" in reference
    assert reference == render_cli_reference(), "Run `make cli-reference`."


def test_python_api_page_lists_every_function_with_its_parameters():
    page = (DOCS_DIRECTORY / "python-api.md").read_text(encoding="utf-8")
    documented = {
        name: parameters.replace("*", "").split(", ")
        for name, parameters in re.findall(r"^\| `(\w+)\((.*?)\)`", page, re.MULTILINE)
    }
    expected = {
        name: list(inspect.signature(member).parameters)
        for name in lmms_faithful.__all__
        if inspect.isfunction(member := getattr(lmms_faithful, name))
    }
    assert "score" in expected
    assert documented == expected


def test_configuration_page_lists_exactly_the_variables_in_use():
    pattern = r"\bFAITHFUL_[A-Z_]*[A-Z]\b"
    settings = {f"FAITHFUL_{name.upper()}" for name in JudgeSettings.model_fields}
    expected = settings | find_in_source(pattern, PACKAGES) | {"FAITHFUL_TEST_DATA"}
    page = (DOCS_DIRECTORY / "configuration.md").read_text(encoding="utf-8")
    assert set(re.findall(pattern, page)) == expected


def test_pages_named_in_source_exist():
    pages = find_in_source(r"\bdocs/[\w/-]+\.md", TOP_LEVEL_DIRECTORIES)
    assert pages
    assert [page for page in pages if not (REPOSITORY_ROOT / page).is_file()] == []


def test_source_paths_named_in_manual_exist():
    pattern = rf"`((?:{'|'.join(TOP_LEVEL_DIRECTORIES)})/[\w/.-]*)`"
    paths = {
        (page.name, path)
        for page in PAGES
        if page.name != "CHANGELOG.md"
        for path in re.findall(pattern, page.read_text(encoding="utf-8"))
    }
    assert paths
    assert sorted(pair for pair in paths if not (REPOSITORY_ROOT / pair[1]).exists()) == []


def test_site_navigation_includes_every_page():
    navigation = (REPOSITORY_ROOT / "zensical.toml").read_text()
    expected = {
        page.relative_to(DOCS_DIRECTORY).as_posix() for page in DOCS_DIRECTORY.rglob("*.md")
    }
    assert set(re.findall(r'"([\w/-]+\.md)"', navigation)) == expected


@pytest.mark.parametrize("page", ROOT_PAGES, ids=lambda page: page.name)
def test_root_page_links_resolve(page):
    urls = [
        urlsplit(child.attrs.get("href") or child.attrs["src"])
        for token in parse_page(page)
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]
    local_urls = [url for url in urls if not url.scheme]
    assert local_urls
    for url in local_urls:
        target = page.parent / (url.path or page.name)
        assert target.exists(), url.geturl()
        assert not url.fragment or url.fragment in list_anchors(target), url.geturl()
