import ast
import subprocess
import sys

import pytest
from helpers import ROOT

from tfnoise.__main__ import APPS

# Each may import only those before it.
PACKAGES = (
    "runtime settings storage cli labels checks reporting data models training probes review exporting studies".split()
)
WITHOUT_TENSORFLOW = "settings storage cli labels checks reporting studies".split()
APP_FILES = {ROOT / f"{module.replace('.', '/')}.py" for module in APPS.values()}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (".".join(filter(None, [getattr(node, "module", None), name.name])) for name in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_one_way_and_never_to_an_app(package):
    allowed = {*PACKAGES[: PACKAGES.index(package) + 1], "__version__"}
    for path in set((ROOT / "tfnoise" / package).rglob("*.py")) - APP_FILES:
        names = [name.split(".") for name in imports_of(path)]
        assert {parts[1] for parts in names if parts[0] == "tfnoise"} <= allowed, path
        assert {"data_prep", "unittest"}.isdisjoint(parts[0] for parts in names), path


def test_only_the_api_and_the_apps_lie_beside_the_packages():
    found = {path.stem for path in (ROOT / "tfnoise").iterdir() if not path.name.startswith("_")}
    apps = {name for name, module in APPS.items() if module.startswith("tfnoise.")}
    assert found == {*PACKAGES, *apps, "api", "assets", "py"}


def test_the_lower_packages_load_no_tensorflow():
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for package in WITHOUT_TENSORFLOW
        for path in (ROOT / "tfnoise" / package).glob("[!_]*.py")
        if path.stem != "pace"  # a process of its own
    ]
    modules.append("tfnoise.review.serving")  # a stored audit is reviewed without it
    code = f"import sys, {', '.join(modules)}; assert not {{'tensorflow', 'keras'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
