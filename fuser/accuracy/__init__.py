"""What lossy passes share: metrics, the accuracy budget, observed ranges and blocklists."""
