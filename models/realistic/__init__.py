"""Realistic seeded inputs, normalised as each trained model's own package does."""
