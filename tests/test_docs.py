"""Checks the examples and the links in the README and the manual.

A page's blocks are taken in order, in a folder that has `configs/`, a small `photos` source and `fixes.csv`:

- `sh`: each line is run as a `tfnoise` command. The README's blocks that install and test are only parsed.
- `python`: is executed, in one namespace for each page. If its first line is `# NAME.py`, it is saved as that file.
- `console`: must match what the block before it printed. A line of `...` stands for any number of lines.
- `text`: is too slow to run, or needs data or a network, so its `tfnoise` commands are only parsed.
"""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write_classes, write_lines

from tfnoise import api
from tfnoise.__main__ import APPS, main
from tfnoise.runtime.errors import UserError

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND_START = re.compile(r"(?:python3? -m (?:tfnoise|data_prep)\.|(?<![\w/.-])tfnoise +)(?=[a-z])")
FINGERPRINT = r"\b(?:[0-9a-f]{8,}|(?=[a-f]*\d)[0-9a-f]{6,})\b"
NUMBER = r"(?<!\w)-?\d+(?:[,.]\d+)*(?:e[-+]?\d+)?"
PRECISION = r"\bb?float(?:16|32)\b"  # depends on the processor
ANY_PATH = "<path>"


def words_of(line):
    """What must be the same on every machine."""
    return re.sub(f"{FINGERPRINT}|{NUMBER}|{PRECISION}", "#", line).split()


def is_same_line(shown, printed):
    """A path that was printed matches any one word, as the manual shortens paths."""
    printed = re.sub(rf"{re.escape(str(Path.cwd()))}\S*|(?<![^\s=])/\S+", ANY_PATH, printed)
    pattern = re.escape(" ".join(words_of(printed))).replace(re.escape(ANY_PATH), r"\S+")
    return bool(re.fullmatch(pattern, " ".join(words_of(shown))))


def is_same_output(shown, printed):
    """Both are lists of lines."""
    if not shown:
        return not printed
    if shown[0].strip() == "...":
        return any(is_same_output(shown[1:], printed[start:]) for start in range(len(printed) + 1))
    return bool(printed) and is_same_line(shown[0], printed[0]) and is_same_output(shown[1:], printed[1:])


def lines_of(code):
    return [line for line in code.replace("\\\n", " ").splitlines() if line.strip() and not line.startswith("#")]


def commands_in(code):
    """Each command's name and arguments, also inside loops and `sbatch --wrap='...'`. Shell variables become 1."""
    for line in lines_of(re.sub(r"\$\w+", "1", code)):
        line = line.partition(" #")[0]
        for start in COMMAND_START.finditer(line):
            command = line[start.end() :]
            if (quote := line[: start.start()][-1:]) in ("'", '"'):
                command = command.partition(quote)[0]
            yield shlex.split(re.split(r" [&|>]|;", command)[0])


def parse(name, *arguments):
    if "--help" not in arguments:
        importlib.import_module(APPS[name]).COMMAND.parse(arguments)


@pytest.fixture
def examples_folder(tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    write_classes(tmp_path / "photos", each=24)
    write_lines("fixes.csv", "id,label", "cat/3.png,dog", "cat/7.png,drop")
    write_lines("my.flags", "--seed=0,1")


@pytest.fixture(scope="module")
def baked(tmp_path_factory):
    """A data folder with the embedded dataset at the sizes that most pages use."""
    folder = tmp_path_factory.mktemp("baked")
    for size in (None, 8):
        api.open_dataset(data_dir=folder, image_size=size)
    return folder


@pytest.mark.usefixtures("examples_folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_examples_print_what_is_shown(page, baked, monkeypatch, capsys):
    if page != README:
        shutil.copytree(baked, "data")
    namespace, printed = {}, None
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        before, printed = printed, None
        if language == "console":
            assert before is not None, f"This output follows no block that is run:\n{code}"
            assert is_same_output(code.strip().splitlines(), before.strip().splitlines()), (
                f"The page shows:\n{code}\nThe example printed:\n{before}"
            )
        elif language == "python" and (file := re.match(r"# (\S+\.py)\n", code)):
            write_lines(file[1], code.rstrip())
        elif language == "python":
            with monkeypatch.context() as patch:
                patch.syspath_prepend(Path.cwd())  # as in a notebook, files in the working folder can be imported
                exec(code, namespace)
            printed = capsys.readouterr().out
        elif language == "sh" and (page != README or code.startswith("tfnoise ")):
            printed = ""
            for line in lines_of(code):
                assert line.startswith("tfnoise "), f"Only tfnoise commands are run; put this in a text block: {line}"
                monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
                main()
                output = capsys.readouterr().out
                assert output, line
                printed += output


@pytest.mark.usefixtures("examples_folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_commands_that_are_not_run_have_valid_flags(page):
    text = page.read_text("utf-8")
    examples = [code for language, code in BLOCK.findall(text) if language == "text"]
    if page == README:
        examples += [code for language, code in BLOCK.findall(text) if language == "sh"]
        examples += re.findall(r"`(tfnoise \w+ --[^`]*)`", text)
    for code in examples:
        for command in commands_in(code):
            try:
                parse(*command)
            except (KeyError, UserError) as error:
                pytest.fail(f"tfnoise {shlex.join(command)}: {error!r}")


@pytest.mark.parametrize(
    ("shown", "is_same"),
    [
        ("Version 0a1b2c3d: 9,000 images in runs/a\nblock1 0.25\nDone", True),
        ("Version 12345678: 7 images in data\nblock1   -1.5\nDone", True),
        ("...\nblock1 0.25\n...", True),
        ("...\nblock1 0.25", False),
        ("block1 0.25\n...", False),
        ("...\nblock2 0.25\n...", False),
        ("...\nDone\nblock1 0.25\n...", False),
        ("Version 0a1b2c3d: 9,000 photos in runs/a\n...", False),
        ("Version 0a1b2c3d: many images in runs/a\n...", False),
        ("Version 0a1b2c3d: 9,000 images in\n...", False),
        ("...\nDone\nDone", False),
    ],
)
def test_only_numbers_paths_and_fingerprints_may_differ(shown, is_same):
    printed = [f"Version f914c839: 2,000 images in {Path.cwd() / 'runs' / 'b'}", "block1 0.331", "Done"]
    assert is_same_output(shown.splitlines(), printed) == is_same


@pytest.mark.parametrize(
    "code",
    [
        "tfnoise study --wrong=1  # a comment's words",
        "pip install tfnoise[dev] && python -m tfnoise.study --wrong=1",
        "for i in 0 1; do A=$i tfnoise study --wrong=$i & done; wait",
        "sbatch --wrap='tfnoise study --wrong=$TASK'",
        "A='{}' \\\n  tfnoise study \\\n  --wrong=1",
    ],
)
def test_a_wrong_flag_is_found_wherever_the_command_stands(code):
    assert list(commands_in(code)) == [["study", "--wrong=1"]]
    with pytest.raises(UserError, match="wrong"):
        parse("study", "--wrong=1")


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")], ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
