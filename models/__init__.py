"""Models for tests and benchmarks: generated samples, the zoo of trained models, and more for breadth."""
