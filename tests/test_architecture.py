"""What docs/architecture.md says of the source is so."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
PASS_FILES = [path.relative_to(ROOT) for path in sorted(ROOT.glob("passes/*/**/*.py"))]


def imports(path):
    """The module and the name of each import, with relative ones resolved."""
    for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (tuple(each.name.split(".")) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.parts[: -node.level] if node.level else ()
            yield from (
                (*package, *filter(None, (node.module or "").split(".")), each.name) for each in node.names
            )


def test_imports_in_the_engine_run_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_pass_imports_only_public_names_and_no_other_pass():
    def is_allowed(path, name):
        if name[0] != "passes":
            return name[0] != "fuser" or len(name) == 2
        is_own_folder = len(path.parts) > 3 and name[:3] == path.parts[:3]
        return name[1] == "common" or is_own_folder or path.name == "__init__.py"

    assert [(path, name) for path in PASS_FILES for name in imports(path) if not is_allowed(path, name)] == []


def test_only_the_runtime_imports_onnxruntime():
    paths = [path.relative_to(ROOT) for path in ROOT.glob("fuser/**/*.py")] + PASS_FILES
    assert {path.parts[1] for path in paths for name in imports(path) if name[0] == "onnxruntime"} == {
        "runtime"
    }


@pytest.mark.parametrize(("package", "most"), [("fuser", 8), ("passes", 1)])
def test_few_modules_are_loose(package, most):
    assert len([path for path in (ROOT / package).glob("*.py") if path.name != "__init__.py"]) <= most


def test_the_page_names_every_folder_and_only_files_that_exist():
    folders = {f"{path.parent.name}/" for path in ROOT.glob("fuser/*/__init__.py")}
    assert folders <= set(re.findall(r"`(\w+/)`", PAGE))
    sources = [
        path.as_posix()
        for top in ("fuser", "passes", "tests", "scripts")
        for path in (ROOT / top).rglob("*.py")
    ]
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert [name for name in named if not any(each.endswith(f"/{name}") for each in sources)] == []
