"""The manual's code runs as it stands, and its links lead somewhere."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

from tools import write_api

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SOURCES = [p for p in (ROOT / "src").rglob("*.py") if ">>>" in p.read_text(encoding="utf-8")]


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = "\n".join(blocks(page)), {"__name__": "manual"}
    for optional in ("torch", "gpytorch", "sklearn", "dask"):
        if optional in code:
            pytest.importorskip(optional)
    exec(compile(code, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "README.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_made_from_the_docstrings():
    assert write_api.PAGE.read_text(encoding="utf-8") == write_api.page()


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_docstring_examples_hold(source):
    if "interop" in source.parts:
        for optional in ("gpytorch", "sklearn"):
            pytest.importorskip(optional)
    name = ".".join(source.relative_to(ROOT / "src").with_suffix("").parts)
    module = importlib.import_module(name.removesuffix(".__init__"))
    assert doctest.testmod(module).failed == 0
