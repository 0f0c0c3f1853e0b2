"""The inputs that a model is verified, timed and calibrated on."""

from fuser.samples.source import Sample, Samples

__all__ = ["Sample", "Samples"]
