"""fuser makes ONNX models faster on stock onnxruntime, and checks that their answers stay the same."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuser.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        # Importing ONNX takes a second, which `fuser --help` should not pay.
        api = import_module("fuser.api") if name != "api" and not name.startswith("__") else None
        if api is None or name not in api.__all__:
            raise AttributeError(f"module 'fuser' has no attribute {name!r}")
        return getattr(api, name)
