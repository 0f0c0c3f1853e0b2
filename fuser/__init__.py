"""fuser makes ONNX models faster on stock onnxruntime, and checks that their answers stay the same."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuser.api import *  # noqa: F403
else:
    # Importing ONNX takes a second, which `fuser --help` should not pay.

    def __getattr__(name: str) -> Any:
        if name.isidentifier() and not name.startswith("_") and find_spec(f"fuser.{name}"):
            return import_module(f"fuser.{name}")
        if name == "__all__" or (not name.startswith("_") and name in __dir__()):
            return getattr(import_module("fuser.api"), name)
        raise AttributeError(f"module 'fuser' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return import_module("fuser.api").__all__
