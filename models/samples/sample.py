"""A generated model with its inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from ..feeds import FeedSource


@dataclass(frozen=True, kw_only=True)
class Sample(FeedSource):
    build: Callable[[], onnx.ModelProto]
