"""Decides choices by timing the region of the graph around each."""

from fuser.tuning.confirmation import are_needless, confirmed
from fuser.tuning.tuner import Tuner

__all__ = ["Tuner", "are_needless", "confirmed"]
