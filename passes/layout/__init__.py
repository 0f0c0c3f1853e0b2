"""Passes that keep tensors in onnxruntime's blocked layout."""

from fuser import Pass

PASSES: list[Pass] = []
