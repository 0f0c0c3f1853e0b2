"""Where the result will run, and which operators exist there."""

from fuser.targets.target import TARGETS, Target

__all__ = ["TARGETS", "Target"]
