"""Benchmarks of fuser beside its peers. Run them from the repository root."""
