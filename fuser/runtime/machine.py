"""What a timing was measured on."""

import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path


@cache
def runtime_version() -> str:
    return version("onnxruntime")


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
