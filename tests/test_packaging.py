"""setuptools cannot discover packages under a renamed folder, so pyproject.toml lists them."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def shipped_files():
    """Each file of the source, with the package that its folder becomes."""
    for top, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith("."):
                yield path, ".".join([top, *path.parent.relative_to(ROOT / folder).parts])


def test_every_package_is_listed():
    assert set(SETUPTOOLS["packages"]) == {package for _, package in shipped_files()}


def test_every_data_file_is_shipped():
    patterns = ["*.py", *SETUPTOOLS["package-data"]["*"]]
    assert [path for path, _ in shipped_files() if not any(map(path.match, patterns))] == []
