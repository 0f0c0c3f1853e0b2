"""Installs packages that have no build for the Python that runs the tests."""

import subprocess
import sys


def install(*requirements, python, folder):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-deps"]
    subprocess.run([*pip, "--python-version", python, "--target", folder, *requirements], check=True)
    return folder
