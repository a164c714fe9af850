"""Runs each page's examples, top to bottom, in an empty folder that holds the demo model."""

import re
import shlex
from pathlib import Path

import pytest

from bevel.cli import COMMANDS, main
from bevel.tools.demo import demo_model
from tests.support.decoders import save_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("bevel "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_working_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "bevel cache" in page.read_text():  # It may clear the cache that other tests are using.
        monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "cache"))
    demo_model().save("model.onnx")
    text, namespace = page.read_text(), {"__name__": "__main__"}
    if "smollm2" in text:
        save_folder(tmp_path / "smollm2")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_before + code, str(page), "exec"), namespace)
        elif language == "sh":
            run_commands(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_links_to_files_that_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text())):
        assert (page.parent / link).exists(), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_page_has_every_option(command, capsys):
    page = (ROOT / "docs/commands.md").read_text()
    assert main([command, "--help"]) == 0
    options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert f"bevel {command}" in page
    assert [option for option in options if option not in page] == []
