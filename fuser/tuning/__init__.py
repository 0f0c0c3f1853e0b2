"""Decides choices by timing the region of the graph around each."""

from fuser.tuning.confirmation import confirmed
from fuser.tuning.tuner import Tuner

__all__ = ["Tuner", "confirmed"]
