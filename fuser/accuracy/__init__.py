"""What lossy passes share: metrics, the accuracy budget, observed ranges, blocklists and the search."""
