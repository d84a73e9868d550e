"""Runs each page's `python` blocks and the jaxdata commands in its `sh` blocks, in order."""

import inspect
import re
import shlex
import shutil

import pytest
from helpers import ROOT, make_tree

import jaxdata as jd
from jaxdata.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    make_tree(tmp_path / "photos/train", 40)
    make_tree(tmp_path / "photos/val", 6, seed=1)
    make_tree(tmp_path / "unsorted", 3, classes=["."])
    shutil.make_archive(tmp_path / "unsorted", "zip", tmp_path / "unsorted")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": __name__}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line.removeprefix("jaxdata "))) == 0, line
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize(
    ("module", "page"), [(jd, "api"), (jd.training, "api"), (jd.ops, "ops"), (jd.fields, "fields")]
)
def test_every_public_name_is_listed_with_its_arguments(module, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    for name in set(module.__all__) - {"ops", "fields", "DataError"}:
        public = getattr(module, name)
        parameters = inspect.signature(public.__init__ if name == "ResNet" else public).parameters
        arguments = [argument for argument in parameters if argument != "self"]
        listed = re.findall(rf"^\| `{name}\((.*?)\)`", text, re.MULTILINE)
        assert arguments in [re.findall(r"\w+", row) for row in listed], name
