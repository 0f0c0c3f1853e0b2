"""Decides choices by timing the region of the graph around each."""

from fuser.tuning.tuner import Tuner

__all__ = ["Tuner"]
