"""The one package that talks to onnxruntime."""

from fuser.runtime.machine import cpu_name, runtime_version
from fuser.runtime.providers import Runtime
from fuser.runtime.session import Feeds, Session

__all__ = ["Feeds", "Runtime", "Session", "cpu_name", "runtime_version"]
