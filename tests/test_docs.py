"""Runs each page's `sh` and `python` examples in order, in a folder that has a small `photos` source."""

import re
import shlex
import sys

import pytest
from helpers import ROOT, write_classes, write_lines

from tfnoise.__main__ import main

PAGES = [path for path in sorted((ROOT / "docs").glob("*.md")) if "```sh" in path.read_text("utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    write_classes(tmp_path / "photos", each=24)
    write_lines("fixes.csv", "id,label", "cat/3.png,dog", "cat/7.png,drop")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            main()
            assert capsys.readouterr().out, line


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")], ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
