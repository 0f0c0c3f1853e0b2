"""Looking at models without changing them: inspect, profile and compare."""
