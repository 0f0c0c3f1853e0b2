"""What a timing was measured on."""

import platform
import re
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from fuser.runtime.process import Worker
from fuser.targets.target import FIRST_RELEASES


@cache
def _installed_runtimes() -> dict[str, str]:
    found = (each for name in ("onnxruntime", "onnxruntime-gpu") for each in distributions(name=name))
    return {each.name.replace("_", "-"): each.version for each in found}


def runtime_version() -> str:
    versions = list(_installed_runtimes().values())
    # Asking takes time, and is needed only for another build or for two that overwrote each other.
    return versions[0] if len(versions) == 1 else str(Worker.current().call("version"))


def installed_runtime_has(op_type: str) -> bool:
    def release(version: str) -> list[int]:
        return list(map(int, version.split(".")[:2]))

    return op_type not in FIRST_RELEASES or release(runtime_version()) >= release(FIRST_RELEASES[op_type])


def installation_problem() -> str:
    if len(_installed_runtimes()) < 2:
        return ""
    return (
        "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. To repair: "
        "`pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'`."
    )


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
