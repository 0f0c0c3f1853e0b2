"""The one package that talks to onnxruntime: sessions, timing, profiles and inner tensors."""

from fuser.runtime.machine import cpu_name as cpu_name, runtime_version as runtime_version
from fuser.runtime.providers import Runtime as Runtime
from fuser.runtime.session import Feeds as Feeds, Session as Session, typed_for as typed_for
