"""The inputs that a model is verified, timed and calibrated on."""

from fuser.samples.source import Samples

__all__ = ["Samples"]
