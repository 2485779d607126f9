import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("gpuclust/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def find_examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_the_docstring_examples_pass(module_name):
    results = doctest.testmod(import_module(module_name), verbose=False)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("page", [p for p in PAGES if find_examples(p, "python")], ids=get_page_id)
def test_the_python_examples_run(page):
    namespace = {"__name__": "example"}
    for example in find_examples(page, "python"):
        try:
            exec(compile(example, str(page), "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name.startswith("gpuclust"):
                raise
            pytest.skip(f"needs {error.name}")


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    page_ids = map(get_page_id, ROOT.glob("docs/**/*.md"))
    assert [page_id for page_id in page_ids if f"]({page_id})" not in readme] == []
