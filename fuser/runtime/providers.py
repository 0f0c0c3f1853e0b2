"""Runs models on a target's provider."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from fuser.runtime.session import Session, open_session, session_options
from fuser.targets import Target

CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    provider: str = CPU
    """The provider that really runs the models."""
    threads: int | None = None
    stand_in: str = ""
    """If that is not the target's own provider, a sentence that says so and why."""

    @classmethod
    def for_target(cls, target: Target, threads: int | None) -> "Runtime":
        return cls(target.provider, threads)

    def load(
        self, model: ir.Model | onnx.ModelProto, *, optimized: bool = True, expose: Sequence[str] = ()
    ) -> Session:
        """Load a model as users do, or exactly as written. `expose` names inner tensors to return too."""
        return open_session(model, session_options(optimized, self.threads), [self.provider], expose)
